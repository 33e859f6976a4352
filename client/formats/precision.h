#pragma once

#include "gemm/element_type.h"

namespace gemm {

/// Of a floating-point type, or of a complex type's parts.
struct Precision {
  double roundoff;  ///< Half the step from 1 to the next number.
  double least_normal;
  double largest;
};

constexpr Precision PrecisionOf(ElementType type) {
  switch (type) {
    case ElementType::kF64:
    case ElementType::kC128: return {0x1p-53, 0x1p-1022, 0x1.fffffffffffffp1023};
    case ElementType::kF16: return {0x1p-11, 0x1p-14, 65504};
    case ElementType::kBF16: return {0x1p-8, 0x1p-126, 0x1.fep127};
    case ElementType::kF8E4M3: return {0x1p-4, 0x1p-6, 448};
    case ElementType::kF8E5M2: return {0x1p-3, 0x1p-14, 57344};
    default: return {0x1p-24, 0x1p-126, 0x1.fffffep127};
  }
}

}  // namespace gemm
