// The numerics table: what is summed in what, and which conversions exist.
#pragma once

#include <array>
#include <cmath>

#include "gemm/element_type.h"

namespace gemm {

/// Narrowest first: the order in which promotion tries them.
inline constexpr std::array kElementTypes = {
    ElementType::kI8,  ElementType::kF8E4M3, ElementType::kF8E5M2, ElementType::kBF16,
    ElementType::kF16, ElementType::kI32,    ElementType::kF32,    ElementType::kI64,
    ElementType::kC64, ElementType::kF64,    ElementType::kC128};

bool IsInteger(ElementType type);
bool IsComplex(ElementType type);

/// The type in which products of this compute type are summed. It holds every value of `type`.
ElementType SumType(ElementType type);

/// The result type of this compute type when none is asked for.
ElementType DefaultResultType(ElementType type);

/// Whether every value of `from` is exactly a value of `to`.
bool Holds(ElementType to, ElementType from);

/// The narrowest type that holds both. As in NumPy, i64 with a float gives f64 or c128.
ElementType Promote(ElementType a, ElementType b);

/// Subnormal numbers have fewer digits, so they count only where they are exact.
template <class T>
bool IsInRangeOf(long double value) {
  const auto rounded = static_cast<T>(value);
  return std::isnormal(rounded) || std::isnan(value) || rounded == value;
}

}  // namespace gemm
