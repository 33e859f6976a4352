// Slices such as "[0:8,-4:]" and "[:,0]", counted as in NumPy.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "client/formats/extents.h"
#include "client/formats/loaded.h"
#include "common/ops/product.h"

namespace gemm {

/// What stands between a slice's brackets, if there is a slice.
using SliceText = std::optional<std::string_view>;

/// The part of an array that a slice picks.
struct Slice {
  struct Range {
    int64_t first = 0;
    int64_t count = 0;
  };
  std::vector<Range> ranges;  ///< One for each axis of the array.
  Extents extents;            ///< Of the part. It lacks the axes that have an index for a range.

  /// Ranges apply to the axes in order, and those left out are whole. Throws kInvalidArgument.
  static Slice Of(const SliceText& text, const Extents& whole);

  /// The extents of the part, with 1 for each axis that has an index.
  Extents Counts() const;
};

/// Narrows `sized`, an array of the extents `whole`, to Counts(). Returns where the part begins.
/// Throws kInvalidArgument if it picks matrices that are not next to each other.
Shape Narrow(const Slice& slice, const Extents& whole, SizedView& sized);

/// The same elements, in row-major order, as an array of `extents`, which lack some axes of 1.
/// Nothing if no view describes that.
std::optional<ViewSpec> SqueezedView(const ViewSpec& view, const Extents& extents);

/// Narrows and squeezes an array, and its scale.
Loaded ApplySlice(Loaded loaded, const SliceText& text);

}  // namespace gemm
