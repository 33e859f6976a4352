#include "tests/support/test_product.h"

#include <algorithm>
#include <vector>

#include "common/base/text.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"

namespace gemm::test {
namespace {

bool Converts(ElementType to, ElementType from) {
  return IsInteger(to) ? Holds(to, from) : IsComplex(to) || !IsComplex(from);
}

// Mostly `usual`, and sometimes any type that `allowed` accepts.
template <class Allowed>
ElementType TypeFor(ElementType usual, Random& random, Allowed allowed) {
  if (!random.OneIn(4)) return usual;
  std::vector<ElementType> types;
  std::ranges::copy_if(kElementTypes, std::back_inserter(types), allowed);
  return random.From(types);
}

// Integer products use the whole range, so that they wrap.
Wide RandomValue(ElementType own, ElementType computed_as, bool exact, Random& random) {
  if (IsInteger(computed_as)) {
    return static_cast<long double>(static_cast<int64_t>(random.Bits()) >>
                                    (64 - (8 * SizeOf(own))));
  }
  if (exact || IsInteger(own)) {
    return {static_cast<long double>(random.Between(-2, 2)),
            static_cast<long double>(random.Between(-2, 2))};
  }
  return {random.Real(), random.Real()};
}

Scalar RandomScalar(ElementType type, bool exact, Random& random) {
  if (random.OneIn(12)) return 0;
  if (IsInteger(type)) return random.From({-1, 2, 3, 1'000'003});
  // Values that f32 holds, so that the scalar's own rounding needs no allowance.
  const auto part = [&] {
    return exact ? random.From({-2.0, 1.0, 2.0}) : random.From({-1.375, 0.3125});
  };
  return IsComplex(type) ? Scalar(std::complex{part(), part()}) : Scalar(part());
}

ProductSettings RandomSettings(ElementType type, bool exact, Random& random) {
  ProductSettings settings{.transpose_a = random.OneIn(2),
                           .transpose_b = random.OneIn(2),
                           .conjugate_a = random.OneIn(3),
                           .conjugate_b = random.OneIn(3),
                           .compute_type = type};
  if (random.OneIn(2)) settings.alpha = RandomScalar(type, exact, random);
  if (!IsComplex(type) && random.OneIn(3)) {
    const bool gelu = !IsInteger(type) && !exact && random.OneIn(2);
    settings.activation = gelu ? Activation::kGelu : Activation::kRelu;
  }
  settings.tf32 = (type == ElementType::kF32 || type == ElementType::kC64) && random.OneIn(5);
  settings.result_type = TypeFor(DefaultResultType(type), random, [&](ElementType to) {
    return Converts(to, SumType(type)) && (exact || IsInteger(type) || SizeOf(to) > 1);
  });
  return settings;
}

Shape RandomScaleShape(int64_t batch, int64_t length, Random& random) {
  Shape shape{random.OneIn(2) ? 1 : batch, 1, random.OneIn(5) ? 1 : length};
  if (random.OneIn(2)) std::swap(shape.rows, shape.cols);
  return shape;
}

}  // namespace

ProductRequest TestProduct::Request() const {
  const auto sized = [](const TestMatrix& matrix) {
    return SizedView{matrix.view().spec(), std::ssize(matrix.view().bytes())};
  };
  ProductRequest request{.output = sized(out), .settings = settings};
  for (const Input input : kInputs) {
    if (inputs()[input] != nullptr) request.inputs[input] = sized(*inputs()[input]);
  }
  return request;
}

std::string TestProduct::Describe() const {
  const auto describe = [](const TestMatrix& matrix) {
    const ViewSpec spec = matrix.view().spec();
    return Cat(matrix.shape(), " ", spec.type, spec.layout == Layout::kRowMajor ? " row" : " col",
               " ld ", spec.leading_dimension, " stride ", spec.batch_stride, " at ", spec.offset);
  };
  std::string text;
  for (const Input input : kInputs) {
    if (inputs()[input] == nullptr) continue;
    text += Cat(kInputNames[input], ": ", describe(*inputs()[input]),
                stored[input] ? ", stored\n" : "\n");
  }
  return Cat(text, "out: ", describe(out), "\nalpha ", settings.alpha.real(), ", transposes ",
             settings.transpose_a, settings.transpose_b, ", conjugates ", settings.conjugate_a,
             settings.conjugate_b, ", activation ", static_cast<int>(settings.activation),
             ", tf32 ", settings.tf32, ", exact ", exact);
}

TestProduct RandomProduct(ElementType type, int64_t shortest, int64_t longest, Random& random) {
  const bool aligned = random.OneIn(3);
  const auto edge = [&] {
    if (shortest == 0 && random.OneIn(8)) return random.From<int64_t>({0, 1, 1, 1});
    const int64_t length = random.Between(std::max<int64_t>(shortest, 1), longest);
    return aligned && length >= 16 ? length / 16 * 16 : length;
  };
  const int64_t m = edge();
  const int64_t n = edge();
  const int64_t k = edge();
  const int64_t batch = shortest == 0 && random.OneIn(3) ? random.Between(2, 5) : 1;
  // fp8 tensor cores keep sums exact only below 2^13.
  const bool exact = !IsInteger(type) && random.OneIn(2) && (k <= 1024 || SizeOf(type) > 1);
  const ProductSettings settings = RandomSettings(type, exact, random);

  int64_t largest_batch = 1;
  const auto operand = [&](ElementType to, int64_t rows, int64_t cols, bool transposed) {
    const ElementType own =
        TypeFor(to, random, [&](ElementType from) { return Converts(to, from); });
    const int64_t count = random.OneIn(4) ? 1 : batch;
    largest_batch = std::max(largest_batch, count);
    TestMatrix matrix = TestMatrix::Scattered(
        own, {count, transposed ? cols : rows, transposed ? rows : cols}, random);
    matrix.Fill([&](const Shape&) { return RandomValue(own, type, exact, random); });
    return matrix;
  };
  TestProduct product{.a = operand(type, m, k, settings.transpose_a),
                      .b = operand(type, k, n, settings.transpose_b),
                      .out = {type, {}},
                      .settings = settings,
                      .exact = exact};
  if (random.OneIn(3)) {
    product.c = operand(SumType(type), m, n, false);
    if (random.OneIn(2)) product.settings.beta = RandomScalar(type, exact, random);
  }
  if (random.OneIn(4)) product.bias = operand(SumType(type), 1, n, random.OneIn(2));
  product.out = TestMatrix::Scattered(*settings.result_type, {largest_batch, m, n}, random);
  for (bool& stored : product.stored) stored = random.OneIn(3);
  return product;
}

TestProduct RandomScaledProduct(ElementType type, int64_t shortest, int64_t longest,
                                Random& random) {
  using enum ElementType;
  TestProduct product = RandomProduct(type, shortest, longest, random);
  const bool floating = !IsInteger(type) || random.OneIn(2);
  const ElementType usual = floating ? kF32 : SumType(type);
  const Shape d = product.out.shape();
  const auto draw = [&](int64_t length, std::optional<Scalar>& number,
                        std::optional<TestMatrix>& matrix) {
    if (random.OneIn(5)) {
      number = floating ? Scalar(product.exact ? -2.0 : 0.3125) : Scalar(-3);
      return;
    }
    const ElementType own = TypeFor(usual, random, [&](ElementType from) {
      return Converts(usual, from) && !(floating && IsInteger(type) && IsInteger(from));
    });
    matrix = TestMatrix::Scattered(own, RandomScaleShape(d.batch, length, random), random);
    matrix->Fill([&](const Shape&) { return RandomValue(own, usual, product.exact, random); });
  };
  ProductSettings& settings = product.settings;
  const int64_t sides = random.From({1, 2, 3, 3});
  if (sides != 2) draw(d.rows, settings.scale_a, product.scale_a);
  if (sides != 1) draw(d.cols, settings.scale_b, product.scale_b);
  if (floating && IsInteger(type)) {
    settings.result_type = random.From({kF32, kF64, kBF16});
    product.out = TestMatrix::Scattered(*settings.result_type, d, random);
    if (random.OneIn(2)) settings.alpha = RandomScalar(kF32, false, random);
  }
  if (floating && !IsComplex(type) && !product.exact && random.OneIn(2)) {
    settings.activation = random.From({Activation::kGelu, Activation::kSilu, Activation::kGeluErf});
  }
  return product;
}

TestProduct RandomQuantizedProduct(int64_t shortest, int64_t longest, Random& random) {
  using enum ElementType;
  const auto edge = [&] { return 16 * random.Between(shortest / 16, longest / 16); };
  const Shape d{1, edge(), edge()};
  const int64_t k = edge();
  const auto matrix = [&](ElementType type, int64_t rows, int64_t cols) {
    const Shape shape{1, rows, cols};
    TestMatrix made =
        random.OneIn(3)
            ? TestMatrix::Scattered(type, shape, random)
            : TestMatrix(type, shape, random.From({Layout::kRowMajor, Layout::kColMajor}));
    made.Fill([&](const Shape&) { return RandomValue(type, type, false, random); });
    return made;
  };
  const ElementType result = random.From({kBF16, kF32});
  TestProduct product{.a = matrix(kF8E4M3, d.rows, k),
                      .b = matrix(kF8E4M3, k, d.cols),
                      .out = TestMatrix::Scattered(result, d, random),
                      .settings = {.alpha = random.From({1.0, -1.375}),
                                   .compute_type = kF8E4M3,
                                   .result_type = result},
                      .scale_a = matrix(kF32, d.rows, 1),
                      .scale_b = matrix(kF32, 1, d.cols)};
  for (bool& stored : product.stored) stored = random.OneIn(2);
  return product;
}

}  // namespace gemm::test
