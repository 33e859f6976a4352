#pragma once

#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "gemm/small_float.h"

namespace gemm {

/// Values are only ever appended.
enum class ElementType { kF64, kF32, kF16, kBF16, kF8E4M3, kF8E5M2, kC128, kC64, kI8, kI32, kI64 };

/// The short name, such as "f32".
std::string_view Name(ElementType type);

/// Reads a short name, or NumPy's name such as "float32". Throws Error for any other.
ElementType ParseElementType(std::string_view name);

/// Bytes in one element.
constexpr int64_t SizeOf(ElementType type) {
  using enum ElementType;
  switch (type) {
    case kC128: return 16;
    case kF64:
    case kC64:
    case kI64: return 8;
    case kF32:
    case kI32: return 4;
    case kF16:
    case kBF16: return 2;
    default: return 1;
  }
}

/// The element type that the C++ type T stands for.
template <class T>
consteval ElementType ElementTypeOf() {
  using enum ElementType;
  constexpr bool kSigned = std::is_integral_v<T> && std::is_signed_v<T> && !std::is_same_v<T, char>;
  if constexpr (std::is_same_v<T, double>) {
    return kF64;
  } else if constexpr (std::is_same_v<T, float>) {
    return kF32;
  } else if constexpr (std::is_same_v<T, F16>) {
    return kF16;
  } else if constexpr (std::is_same_v<T, BF16>) {
    return kBF16;
  } else if constexpr (std::is_same_v<T, F8E4M3>) {
    return kF8E4M3;
  } else if constexpr (std::is_same_v<T, F8E5M2>) {
    return kF8E5M2;
  } else if constexpr (std::is_same_v<T, std::complex<double>>) {
    return kC128;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return kC64;
  } else if constexpr (kSigned && sizeof(T) == 1) {
    return kI8;
  } else if constexpr (kSigned && sizeof(T) == 4) {
    return kI32;
  } else {
    static_assert(kSigned && sizeof(T) == 8, "gemm has no element type for this C++ type");
    return kI64;
  }
}

}  // namespace gemm
