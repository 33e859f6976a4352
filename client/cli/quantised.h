// The two ways to apply the scale that a tensor was read with. Each says so on standard error,
// about the operand `text`, and does nothing if there is no such scale.
#pragma once

#include <optional>
#include <string_view>

#include "client/cli/array.h"

namespace gemm {

/// Takes the scale out of `factor`, and returns it as the product's, if it is the same all along
/// each of the factor's `lines`.
std::optional<Array> DetachScale(std::string_view text, Array& factor, TensorScale::Lines lines);

/// Gives `array` its true values, as `type` or else as f32. Throws kInvalidArgument if that is no
/// type for them.
void MultiplyOut(std::string_view text, Array& array, std::optional<ElementType> type);

}  // namespace gemm
