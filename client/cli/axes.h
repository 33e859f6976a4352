// The axes that NumPy would give a matrix, and slices along them.
#pragma once

#include <string_view>

#include "client/formats/slice.h"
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
  SliceText ranges{};

  static SlicedText Of(std::string_view text);
};

}  // namespace gemm
