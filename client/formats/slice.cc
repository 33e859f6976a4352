#include "client/formats/slice.h"

#include <algorithm>
#include <string>
#include <utility>

#include "client/formats/binary_array.h"
#include "client/formats/convert.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

// "2:5", ":5" or "-3:".
Slice::Range ReadRange(std::string_view text, int64_t extent) {
  const std::vector<std::string_view> ends = Split(text, ':');
  if (ends.size() != 2) Refuse(Quote(text), " is not a range such as 0:8; there are no steps");
  const auto position = [&](std::string_view end, int64_t absent) {
    const int64_t index = end.empty() ? absent : ParseInteger(end);
    return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent);
  };
  const int64_t first = position(ends[0], 0);
  return {first, std::max<int64_t>(position(ends[1], extent) - first, 0)};
}

Slice::Range ReadPosition(std::string_view text, int64_t extent) {
  if (text.empty() || text.find_first_not_of("-0123456789") != std::string_view::npos) {
    Refuse(Quote(text), " is not an index such as 0, nor a range such as 0:8");
  }
  const int64_t index = ParseInteger(text);
  if (index < -extent || index >= extent) {
    Refuse("the index ", index, " is outside an axis of ", extent, ", which counts from 0");
  }
  return {index < 0 ? index + extent : index, 1};
}

bool HasShapeOf(const ViewSpec& one, const ViewSpec& other) {
  return one.batch == other.batch && one.rows == other.rows && one.cols == other.cols;
}

// Copies the elements if a row or column axis goes.
Loaded WithExtents(Loaded loaded, const Extents& extents) {
  const ViewSpec old = loaded.view.spec();
  const ViewSpec packed = SpecOf(old.type, extents);
  loaded.extents = extents;
  if (HasShapeOf(old, packed)) return loaded;
  if (loaded.scale) loaded.scale->Reshape(old, packed);
  const auto copy = std::make_shared<Matrix>(RowMajorCopy(loaded.view));
  loaded.view = View(copy->view().bytes(), packed);
  loaded.owner = copy;
  return loaded;
}

}  // namespace

Slice Slice::Of(const SliceText& text, const Extents& whole) {
  std::string bare(text.value_or(""));
  std::erase(bare, ' ');
  std::vector<std::string_view> parts;
  if (text) parts = Split(bare, ',');
  if (parts.size() > whole.size()) {
    Refuse("the slice has ", parts.size(), " ranges, but the array has only ", whole.size());
  }
  parts.resize(whole.size(), ":");
  Slice slice;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const bool kept = parts[axis].find(':') != std::string_view::npos;
    slice.ranges.push_back((kept ? ReadRange : ReadPosition)(parts[axis], whole[axis]));
    if (kept) slice.extents.push_back(slice.ranges.back().count);
  }
  return slice;
}

Extents Slice::Counts() const {
  Extents counts(ranges.size());
  std::ranges::transform(ranges, counts.begin(), &Range::count);
  return counts;
}

Shape Narrow(const Slice& slice, const Extents& whole, SizedView& sized) {
  const size_t axes = whole.size();
  const Slice::Range only{0, 1};
  const Slice::Range cols = axes > 0 ? slice.ranges[axes - 1] : only;
  const Slice::Range rows = axes > 1 ? slice.ranges[axes - 2] : only;
  Slice::Range batch = only;
  for (size_t axis = 0; axis + 2 < axes; ++axis) {
    const Slice::Range range = slice.ranges[axis];
    if (batch.count > 1 && range.count != whole[axis]) {
      Refuse("along axis ", axis,
             ", the slice picks matrices that are not next to each other in the batch");
    }
    batch = {(batch.first * whole[axis]) + range.first, batch.count * range.count};
  }
  ViewSpec& view = sized.view;
  view = view.Block(rows.first, cols.first, rows.count, cols.count, sized.buffer_bytes);
  view.offset += batch.first * view.batch_stride;
  view.batch = batch.count;
  return {batch.first, rows.first, cols.first};
}

std::optional<ViewSpec> SqueezedView(const ViewSpec& view, const Extents& extents) {
  ViewSpec to = SpecOf(view.type, extents);
  if (HasShapeOf(view, to)) return view;
  const Strided from = CheckView("the slice", view);
  // Each matrix of `view` is one line, and becomes a row. The last axis of the batch gives the
  // rows.
  const int64_t along = view.cols == 1 ? from.row_stride : from.col_stride;
  const int64_t length = view.rows * view.cols;
  to.offset = view.offset;
  if (from.shape.empty()) {
    to.leading_dimension = to.cols + 1;  // A packed view would have to fill its buffer.
  } else if (to.cols != length) {        // Both of its axes have gone, so the batch alone is left.
    if (to.rows * to.batch > 1) return std::nullopt;
    to.layout = Layout::kColMajor;
    to.leading_dimension = from.batch_stride;
  } else if (view.batch == 1) {
    to.layout = Layout::kColMajor;
    to.leading_dimension = along;
  } else if (along == 1 || length == 1) {
    to.leading_dimension = from.batch_stride;
  } else {
    return std::nullopt;
  }
  return to;
}

Loaded ApplySlice(Loaded loaded, const SliceText& text) {
  if (!text) return loaded;
  const Slice slice = Slice::Of(text, loaded.extents);
  SizedView sized{loaded.view.spec(), std::ssize(loaded.view.bytes())};
  const Shape origin = Narrow(slice, loaded.extents, sized);
  if (loaded.scale) loaded.scale->MoveTo(origin);
  loaded.view = View(loaded.view.bytes(), sized.view);
  return WithExtents(std::move(loaded), slice.extents);
}

}  // namespace gemm
