// The axes that NumPy would give a matrix, and slices along them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "client/formats/loaded.h"
#include "common/ops/product.h"
#include "gemm/view.h"

namespace gemm {

/// What was stored with a matrix; or else two axes, or three for a batch.
Extents ExtentsOf(const ViewSpec& spec, const ArrayShape& stored);

/// Views a packed matrix as an array of `extents`, which has as many elements. A vector becomes one
/// row. Throws kInvalidArgument if there is no such view.
ViewSpec Reshaped(const ViewSpec& spec, const Extents& extents);

/// "SOURCE[RANGES]", or a source alone.
struct SlicedText {
  std::string_view source;
  std::optional<std::string_view> ranges{};

  static SlicedText Of(std::string_view text);
};

/// Narrows `sized` and its `extents` to `ranges`, such as "0:8,-4:". They apply to the axes in
/// order, as in NumPy, and those left out are whole. Returns where the slice begins. Throws
/// kInvalidArgument.
Shape Slice(std::string_view ranges, SizedView& sized, Extents& extents);

}  // namespace gemm
