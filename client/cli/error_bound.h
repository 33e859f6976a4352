// How far an element of a floating-point product may be off, as docs/numerics.md has it.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "client/cli/precision.h"
#include "common/matrix/type_rules.h"
#include "common/ops/product.h"

namespace gemm {

class ErrorBound {
 public:
  ErrorBound(const Product& product, bool on_gpu)
      : sums_(PrecisionOf(SumType(product.compute_type))),
        result_(PrecisionOf(product.d.type)),
        gelu_(product.activation == Activation::kGelu) {
    const ElementType type = product.compute_type;
    const auto k = static_cast<double>(product.k());
    const double roundings = (IsComplex(type) ? 2 * (k + 2) : k + 2) + 1;
    const bool truncates = on_gpu && (SizeOf(type) < 4 || product.tf32);
    // The f64 sums that it is compared with are rounded too.
    const double step =
        (sums_.roundoff * (truncates ? 2 : 1)) + PrecisionOf(ElementType::kF64).roundoff;
    relative_ = std::expm1(roundings * step);
    if (on_gpu && type == ElementType::kF8E4M3) relative_ += std::min(k, 128.0) * 0x1p-13;
    if (on_gpu && product.tf32) relative_ += 0x1p-9;
    if (IsComplex(type)) relative_ *= std::numbers::sqrt2;
    const double alpha = std::hypot(product.alpha.real(), product.alpha.imag());
    underflow_ = roundings * sums_.least_normal * std::max(alpha, 1.0);
    most_size_ = sums_.largest / (1 + relative_) * (product.k() > 0 ? std::min(alpha, 1.0) : 1);
  }

  /// Whether terms whose magnitudes add up to `size` are finite, and overflow in no order.
  bool Applies(double size) const { return size < most_size_; }

  /// For an element of magnitude `value` that was `sum` before the activation.
  double Of(double size, double sum, double value) const {
    double bound = (relative_ * size) + underflow_;
    // Its slope is below 1.13, and working it out takes eight roundings, here as there.
    if (gelu_) bound = (1.13 * bound) + (16 * sums_.roundoff * sum);
    return bound + (result_.roundoff * (value + bound + (2 * result_.least_normal)));
  }

  bool MayOverflow(double value) const { return value > result_.largest; }

 private:
  Precision sums_;
  Precision result_;
  bool gelu_;
  double relative_;
  double underflow_;
  double most_size_;
};

}  // namespace gemm
