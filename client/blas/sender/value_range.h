// Bounds on the values in a computation, which say what floating-point exceptions it can raise in
// whatever order a library does it.
#pragma once

#include <cstdint>

#include "common/matrix/part.h"
#include "gemm/view.h"

namespace gemm::blas {

/// Each value, or each part of a complex one, is a multiple of 2^low and less than 2^high in
/// magnitude. The range includes 1's exponent, so a product's covers those of any of its factors.
struct ValueRange {
  int low = 0;
  int high = 0;  ///< Beyond the type's, if a value is not finite.

  /// Reads a part of one column-major matrix of f32, f64, c64 or c128. A large one takes several
  /// threads.
  static ValueRange Of(const View& view, Part part);

  ValueRange operator*(const ValueRange& other) const {
    return {low + other.low, high + other.high};
  }
  ValueRange operator+(const ValueRange& other) const;
  ValueRange SumOf(int64_t terms) const;

  /// Whether it may overflow, underflow or be invalid, in that type.
  bool MayRaise(ElementType type) const;

  bool MayRound(ElementType type) const;
};

}  // namespace gemm::blas
