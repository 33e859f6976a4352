#include "client/cli/axes.h"

#include <algorithm>
#include <string>

#include "client/formats/binary_array.h"
#include "common/base/text.h"

namespace gemm {
namespace {

struct Range {
  int64_t first = 0;
  int64_t count = 0;
};

// "2:5", ":5" or "-3:", counted as in Python.
Range ReadRange(std::string_view text, int64_t extent) {
  const std::vector<std::string_view> ends = Split(text, ':');
  if (ends.size() != 2) Refuse(Quote(text), " is not a range such as 0:8; there are no steps");
  const auto position = [&](std::string_view end, int64_t absent) {
    const int64_t index = end.empty() ? absent : ParseInteger(end);
    return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent);
  };
  const int64_t first = position(ends[0], 0);
  return {first, std::max<int64_t>(position(ends[1], extent) - first, 0)};
}

}  // namespace

Extents ExtentsOf(const ViewSpec& spec, const ArrayShape& stored) {
  if (stored) return *stored;
  return spec.batch == 1 ? Extents{spec.rows, spec.cols}
                         : Extents{spec.batch, spec.rows, spec.cols};
}

ViewSpec Reshaped(const ViewSpec& spec, const Extents& extents) {
  const ViewSpec view = SpecOf(spec.type, extents);
  if (spec.layout == Layout::kRowMajor || spec.rows <= 1 || spec.cols <= 1) return view;
  if (view.rows != spec.rows || view.cols != spec.cols) {
    Refuse("it is a column-major ", spec.rows, "x", spec.cols,
           " matrix, which cannot be viewed with the axes that were stored with it");
  }
  return spec;
}

SlicedText SlicedText::Of(std::string_view text) {
  const size_t bracket = text.rfind('[');
  if (!text.ends_with(']') || bracket == std::string_view::npos) return {text};
  return {text.substr(0, bracket), text.substr(bracket + 1, text.size() - bracket - 2)};
}

Shape Slice(std::string_view ranges, SizedView& sized, Extents& extents) {
  std::string text(ranges);
  std::erase(text, ' ');
  std::vector<std::string_view> parts = Split(text, ',');
  const size_t axes = extents.size();
  if (parts.size() > axes) {
    Refuse("the slice has ", parts.size(), " ranges, but the array has only ", axes);
  }
  parts.resize(axes, ":");
  Range batch{0, 1};
  Range rows{0, 1};
  Range cols;
  for (size_t axis = 0; axis < axes; ++axis) {
    const Range range = ReadRange(parts[axis], extents[axis]);
    if (axis + 1 == axes) {
      cols = range;
    } else if (axis + 2 == axes) {
      rows = range;
    } else if (batch.count > 1 && range.count != extents[axis]) {
      Refuse(Quote(parts[axis]), " picks matrices that are not next to each other in the batch");
    } else {
      batch = {(batch.first * extents[axis]) + range.first, batch.count * range.count};
    }
    extents[axis] = range.count;
  }
  ViewSpec& view = sized.view;
  view = view.Block(rows.first, cols.first, rows.count, cols.count, sized.buffer_bytes);
  view.offset += batch.first * view.batch_stride;
  view.batch = batch.count;
  return {batch.first, rows.first, cols.first};
}

}  // namespace gemm
