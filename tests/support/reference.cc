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
    return product_.c && beta() != 0 ? RoundTo(SumType(type_), product_.c->Get(at)) : 0;
  }
  Wide Bias(const Shape& at) const {
    if (!product_.bias) return 0;
    const bool row = product_.bias->shape().rows == 1;
    return RoundTo(SumType(type_), product_.bias->Get(row ? Shape{at.batch, 0, at.cols}
                                                          : Shape{at.batch, at.cols, 0}));
  }

 private:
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
  const auto bits = [](Wide value) {
    return static_cast<uint64_t>(static_cast<int64_t>(value.real()));
  };
  uint64_t sum = 0;
  for (int64_t i = 0; i < terms.k(); ++i) sum += bits(terms.A(at, i)) * bits(terms.B(at, i));
  sum = (bits(ToWide(product.settings.alpha)) * sum) +
        (bits(ToWide(terms.beta())) * bits(terms.C(at))) + bits(terms.Bias(at));
  int64_t value =
      product.settings.compute_type == kI64 ? static_cast<int64_t>(sum) : static_cast<int32_t>(sum);
  if (product.settings.activation == Activation::kRelu) value = std::max<int64_t>(value, 0);
  return {RoundTo(product.out.type(), static_cast<long double>(value))};
}

// The error of the sums, as a fraction of |alpha||A||B| + |beta||C| + |bias|: gamma(n) of Higham's
// "Accuracy and Stability of Numerical Algorithms", with one rounding for each term of k, and for
// alpha, beta and the bias.
long double RelativeBound(const TestProduct& product, int64_t k, bool on_gpu) {
  const ElementType type = *product.settings.compute_type;
  long double u = PrecisionOf(SumType(type)).roundoff;
  if (on_gpu && (SizeOf(type) < 4 || product.settings.tf32)) u *= 2;  // Tensor cores truncate.
  const auto n =
      static_cast<long double>((IsComplex(type) ? 2 * (k + 2) : k + 2) + (product.bias ? 1 : 0));
  long double bound = n * u / (1 - (n * u));
  // Hopper's fp8 tensor cores keep 13 bits of fraction, over as many as 128 terms at a time.
  if (on_gpu && type == kF8E4M3)
    bound += static_cast<long double>(std::min<int64_t>(k, 128)) * 0x1p-13L;
  if (on_gpu && product.settings.tf32) bound += 0x1p-9L;
  return IsComplex(type) ? std::numbers::sqrt2_v<long double> * bound : bound;
}

ExpectedElement FloatingElement(const TestProduct& product, const Shape& at, bool on_gpu) {
  const Terms terms(product);
  const auto size = [](Wide value) { return std::sqrt(std::norm(value)); };
  Wide sum = 0;
  long double scale = 0;
  for (int64_t i = 0; i < terms.k(); ++i) {
    const Wide term = terms.A(at, i) * terms.B(at, i);
    sum += term;
    scale += size(term);
  }
  const Wide alpha = ToWide(product.settings.alpha);
  const Wide c = ToWide(terms.beta()) * terms.C(at);
  Wide value = (alpha * sum) + c + terms.Bias(at);
  long double bound = RelativeBound(product, terms.k(), on_gpu) *
                      ((size(alpha) * scale) + size(c) + size(terms.Bias(at)));

  const long double x = value.real();
  if (product.settings.activation == Activation::kRelu) value = std::max(x, 0.0L);
  if (product.settings.activation == Activation::kGelu) {
    const long double inner =
        std::sqrt(2 / std::numbers::pi_v<long double>) * (x + (0.044715L * x * x * x));
    value = std::isinf(x) ? std::max(x, 0.0L) : x / 2 * (1 + std::tanh(inner));
    // Its slope is below 1.13, and working it out takes eight roundings.
    bound = (1.13L * bound) +
            (8 * PrecisionOf(SumType(*product.settings.compute_type)).roundoff * std::abs(x));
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
    const ExpectedElement expected = IsInteger(*product.settings.compute_type)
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
