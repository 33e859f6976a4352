// Numbers as text, whatever the locale.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "gemm/element_type.h"
#include "gemm/scalar.h"

namespace gemm {

/// Whether `text` ends as an imaginary part does, in "1+2j", "(1+2j)" or "1+2i".
bool LooksComplex(std::string_view text);

/// Reads one number into an element of `type` at `out`, rounding it once. Throws kInvalidArgument
/// if it is no number, or if the type has no such value: nothing is clamped.
void ParseElement(std::string_view text, ElementType type, std::byte* out);

/// An integer exactly, and otherwise a real or complex number.
Scalar ParseScalar(std::string_view text);

/// The shortest digits that read back as the same element.
std::string FormatElement(ElementType type, const std::byte* element);

}  // namespace gemm
