#include "tests/support/reference.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "common/matrix/type_rules.h"

namespace gemm::test {
namespace {

using enum ElementType;

struct ExpectedElement {
  Wide value;
  long double bound = 0;
};

struct Precision {
  long double roundoff;
  long double smallest;  // The step between subnormal numbers.
};

Precision PrecisionOf(ElementType type) {
  switch (type) {
    case kF64:
    case kC128: return {0x1p-53L, 0x1p-1074L};
    case kF16: return {0x1p-11L, 0x1p-24L};
    case kBF16: return {0x1p-8L, 0x1p-133L};
    case kF8E4M3: return {0x1p-4L, 0x1p-9L};
    case kF8E5M2: return {0x1p-3L, 0x1p-16L};
    default: return {0x1p-24L, 0x1p-149L};
  }
}

Wide ToWide(const Scalar& scalar) { return {scalar.real(), scalar.imag()}; }

// Whether integer sums go on in floating point.
bool Dequantizes(const TestProduct& product) {
  const auto floats = [](const std::optional<Scalar>& number,
                         const std::optional<TestMatrix>& matrix) {
    return (number && !number->is_integer()) || (matrix && !IsInteger(matrix->type()));
  };
  const ProductSettings& settings = product.settings;
  return IsInteger(*settings.compute_type) &&
         (floats(settings.scale_a, product.scale_a) || floats(settings.scale_b, product.scale_b));
}

// The narrowest type in which the sums may be finished.
ElementType FinishType(const TestProduct& product) {
  const ElementType type = *product.settings.compute_type;
  if (!Dequantizes(product)) return SumType(type);
  return type == kI8 ? kF32 : kF64;
}

uint64_t Bits(Wide value) { return static_cast<uint64_t>(static_cast<int64_t>(value.real())); }

// Reads a product's inputs as the formula sees them.
class Terms {
 public:
  explicit Terms(const TestProduct& product)
      : product_(product), settings_(product.settings), type_(settings_.compute_type.value()) {}

  int64_t k() const {
    const Shape a = product_.a.shape();
    if (settings_.alpha == 0) return 0;
    return settings_.transpose_a ? a.rows : a.cols;
  }
  Scalar beta() const { return settings_.beta.value_or(1); }

  Wide A(const Shape& at, int64_t i) const {
    return Factor(product_.a, {at.batch, at.rows, i}, settings_.transpose_a, settings_.conjugate_a);
  }
  Wide B(const Shape& at, int64_t i) const {
    return Factor(product_.b, {at.batch, i, at.cols}, settings_.transpose_b, settings_.conjugate_b);
  }
  Wide C(const Shape& at) const {
    return product_.c && beta() != 0 ? Added(product_.c->Get(at)) : 0;
  }
  Wide Bias(const Shape& at) const {
    if (!product_.bias) return 0;
    const bool row = product_.bias->shape().rows == 1;
    return Added(
        product_.bias->Get(row ? Shape{at.batch, 0, at.cols} : Shape{at.batch, at.cols, 0}));
  }

  // Those that it has.
  std::vector<Wide> Scales(const Shape& at) const {
    std::vector<Wide> scales;
    const auto add = [&](const std::optional<Scalar>& number,
                         const std::optional<TestMatrix>& matrix, int64_t i) {
      if (number) scales.push_back(ToWide(*number));
      if (!matrix) return;
      const Shape shape = matrix->shape();
      scales.push_back(matrix->Get({at.batch, shape.rows == 1 ? 0 : i, shape.cols == 1 ? 0 : i}));
    };
    add(settings_.scale_a, product_.scale_a, at.rows);
    add(settings_.scale_b, product_.scale_b, at.cols);
    return scales;
  }

  // As the compute type keeps it.
  int64_t Wrapped(uint64_t bits) const {
    return type_ == kI64 ? static_cast<int64_t>(bits) : static_cast<int32_t>(bits);
  }
  int64_t IntegerSum(const Shape& at) const {
    uint64_t sum = 0;
    for (int64_t i = 0; i < k(); ++i) sum += Bits(A(at, i)) * Bits(B(at, i));
    return Wrapped(sum);
  }

 private:
  Wide Added(Wide value) const {
    return Dequantizes(product_) ? value : RoundTo(SumType(type_), value);
  }
  Wide Factor(const TestMatrix& matrix, const Shape& at, bool transpose, bool conjugate) const {
    Wide value = matrix.Get(transpose ? Shape{at.batch, at.cols, at.rows} : at);
    if (matrix.type() != type_) value = RoundTo(type_, value);
    return conjugate ? std::conj(value) : value;
  }

  const TestProduct& product_;
  const ProductSettings& settings_;
  ElementType type_;
};

ExpectedElement IntegerElement(const TestProduct& product, const Shape& at) {
  const Terms terms(product);
  auto sum = static_cast<uint64_t>(terms.IntegerSum(at));
  for (const Wide scale : terms.Scales(at)) sum *= Bits(scale);
  int64_t value =
      terms.Wrapped((Bits(ToWide(product.settings.alpha)) * sum) +
                    (Bits(ToWide(terms.beta())) * Bits(terms.C(at))) + Bits(terms.Bias(at)));
  if (product.settings.activation == Activation::kRelu) value = std::max<int64_t>(value, 0);
  return {RoundTo(product.out.type(), static_cast<long double>(value))};
}

// The error of the sums, as a fraction of |alpha||A||B| + |beta||C| + |bias|: gamma(n) of Higham's
// "Accuracy and Stability of Numerical Algorithms", with one rounding for each term of k, and for
// alpha, beta, the bias and each scale. Integer sums are exact, and round once to be finished.
long double RelativeBound(const TestProduct& product, int64_t k, int64_t scales, bool on_gpu) {
  const ElementType type = *product.settings.compute_type;
  long double u = PrecisionOf(FinishType(product)).roundoff;
  if (IsInteger(type)) {
    k = 1;
  } else if (on_gpu && (SizeOf(type) < 4 || product.settings.tf32)) {
    u *= 2;  // Tensor cores truncate.
  }
  const auto n = static_cast<long double>((IsComplex(type) ? 2 * (k + 2) : k + 2) +
                                          (product.bias ? 1 : 0) + scales);
  long double bound = n * u / (1 - (n * u));
  // Hopper's fp8 tensor cores keep 13 bits of fraction, over as many as 128 terms at a time.
  if (on_gpu && type == kF8E4M3)
    bound += static_cast<long double>(std::min<int64_t>(k, 128)) * 0x1p-13L;
  if (on_gpu && product.settings.tf32) bound += 0x1p-9L;
  return IsComplex(type) ? std::numbers::sqrt2_v<long double> * bound : bound;
}

// What gelu, silu and gelu_erf multiply x by.
long double Gate(Activation activation, long double x) {
  if (activation == Activation::kSilu) return (1 + std::tanh(x / 2)) / 2;
  if (activation == Activation::kGeluErf)
    return (1 + std::erf(x / std::numbers::sqrt2_v<long double>)) / 2;
  const long double inner =
      std::sqrt(2 / std::numbers::pi_v<long double>) * (x + (0.044715L * x * x * x));
  return (1 + std::tanh(inner)) / 2;
}

ExpectedElement FloatingElement(const TestProduct& product, const Shape& at, bool on_gpu) {
  const Terms terms(product);
  const auto size = [](Wide value) { return std::sqrt(std::norm(value)); };
  Wide sum = 0;
  long double scale = 0;
  if (Dequantizes(product)) {
    sum = static_cast<long double>(terms.IntegerSum(at));
    scale = size(sum);
  } else {
    for (int64_t i = 0; i < terms.k(); ++i) {
      const Wide term = terms.A(at, i) * terms.B(at, i);
      sum += term;
      scale += size(term);
    }
  }
  const std::vector<Wide> scales = terms.Scales(at);
  Wide alpha = ToWide(product.settings.alpha);
  for (const Wide factor : scales) alpha *= factor;
  const Wide c = ToWide(terms.beta()) * terms.C(at);
  Wide value = (alpha * sum) + c + terms.Bias(at);
  long double bound = RelativeBound(product, terms.k(), std::ssize(scales), on_gpu) *
                      ((size(alpha) * scale) + size(c) + size(terms.Bias(at)));

  const long double x = value.real();
  if (product.settings.activation == Activation::kRelu) value = std::max(x, 0.0L);
  if (product.settings.activation > Activation::kRelu) {
    value = std::isinf(x) ? std::max(x, 0.0L) : x * Gate(product.settings.activation, x);
    // The slope of each is below 1.13, and working it out takes eight roundings.
    bound = (1.13L * bound) + (8 * PrecisionOf(FinishType(product)).roundoff * std::abs(x));
  }
  if (product.exact) return {RoundTo(product.out.type(), value)};
  const Precision out = PrecisionOf(product.out.type());
  return {value, bound + (out.roundoff * (size(value) + bound)) + out.smallest};
}

std::vector<Shape> ElementsToCheck(const Shape& shape, int64_t k) {
  constexpr int64_t kMostWork = 500'000;
  std::vector<Shape> elements;
  if (shape.elements() * (k + 1) <= kMostWork) {
    ForEachIndex(shape, [&](const Shape& at) { elements.push_back(at); });
    return elements;
  }
  ForEachIndex({2, 2, 2}, [&](const Shape& far) {
    elements.push_back(
        {far.batch * (shape.batch - 1), far.rows * (shape.rows - 1), far.cols * (shape.cols - 1)});
  });
  Random random(1);
  while (std::ssize(elements) < std::clamp<int64_t>(kMostWork / (k + 1), 32, 4096)) {
    elements.push_back({random.Between(0, shape.batch - 1), random.Between(0, shape.rows - 1),
                        random.Between(0, shape.cols - 1)});
  }
  return elements;
}

}  // namespace

testing::AssertionResult MatchesReference(const TestProduct& product, bool on_gpu) {
  for (const Shape& at : ElementsToCheck(product.out.shape(), Terms(product).k())) {
    const ExpectedElement expected = IsInteger(FinishType(product))
                                         ? IntegerElement(product, at)
                                         : FloatingElement(product, at, on_gpu);
    const Wide actual = product.out.Get(at);
    // A result too large for f8e4m3 is NaN.
    const bool both_nan = std::isnan(actual.real()) && std::isnan(expected.value.real()) &&
                          product.out.type() == kF8E4M3;
    if (actual == expected.value || std::abs(actual - expected.value) <= expected.bound ||
        both_nan) {
      continue;
    }
    return testing::AssertionFailure()
           << "element " << at.batch << ", " << at.rows << ", " << at.cols << " is " << actual
           << ", not " << expected.value << " within " << expected.bound << "\n"
           << product.Describe();
  }
  if (!product.out.PaddingIsIntact()) {
    return testing::AssertionFailure() << "padding was written\n" << product.Describe();
  }
  return testing::AssertionSuccess();
}

}  // namespace gemm::test
