// How far an element of a floating-point product may be off, as docs/numerics.md has it.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "client/formats/precision.h"
#include "common/matrix/type_rules.h"
#include "common/ops/product.h"

namespace gemm {

class ErrorBound {
 public:
  ErrorBound(const Product& product, bool on_gpu)
      : sums_(PrecisionOf(IsInteger(product.compute_type) ? product.finish_type
                                                          : SumType(product.compute_type))),
        result_(PrecisionOf(product.d.type)),
        curved_(product.activation != Activation::kNone &&
                product.activation != Activation::kRelu) {
    const ElementType type = product.compute_type;
    const bool complex = IsComplex(product.finish_type);
    // Sums of integers are rounded once, when they are converted.
    const double k = IsInteger(type) ? 1 : static_cast<double>(product.k());
    const int scales = (product.inputs[kScaleA] ? 1 : 0) + (product.inputs[kScaleB] ? 1 : 0);
    const double roundings = (complex ? 2 * (k + 2) : k + 2) + 1 + scales;
    const bool truncates = on_gpu && !IsInteger(type) && (SizeOf(type) < 4 || product.tf32);
    // The f64 sums that it is compared with are rounded too.
    const double step =
        (sums_.roundoff * (truncates ? 2 : 1)) + PrecisionOf(ElementType::kF64).roundoff;
    relative_ = std::expm1(roundings * step);
    if (on_gpu && type == ElementType::kF8E4M3) relative_ += std::min(k, 128.0) * 0x1p-13;
    if (on_gpu && product.tf32) relative_ += 0x1p-9;
    if (complex) relative_ *= std::numbers::sqrt2;
    underflow_ = roundings * sums_.least_normal;
  }

  /// Whether terms whose magnitudes add up to at most `peak`, at any stage of their scaling, are
  /// finite, and overflow in no order.
  bool Applies(double peak) const { return peak < sums_.largest / (1 + relative_); }

  /// For an element of magnitude `value` that was `sum` before the activation. The magnitudes of
  /// its terms add up to `size`, and alpha and the scales magnify none by more than `gain`.
  double Of(double size, double gain, double sum, double value) const {
    double bound = (relative_ * size) + (underflow_ * gain);
    // Their slopes are below 1.13, and working one out takes eight roundings, here as there.
    if (curved_) bound = (1.13 * bound) + (16 * sums_.roundoff * sum);
    return bound + (result_.roundoff * (value + bound + (2 * result_.least_normal)));
  }

  bool MayOverflow(double value) const { return value > result_.largest; }

 private:
  Precision sums_;
  Precision result_;
  bool curved_;
  double relative_;
  double underflow_;
};

}  // namespace gemm
