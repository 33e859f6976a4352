#include "common/matrix/strided.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace gemm {

Strided Strided::Packed(ElementType type, const Shape& shape, Layout layout, int64_t offset) {
  const bool by_rows = layout == Layout::kRowMajor;
  return {.type = type,
          .shape = shape,
          .offset = offset,
          .batch_stride = shape.batch > 1 ? shape.rows * shape.cols : 0,
          .row_stride = by_rows ? shape.cols : 1,
          .col_stride = by_rows ? 1 : shape.rows};
}

int64_t Strided::End() const {
  return shape.empty() ? 0 : Index({shape.batch - 1, shape.rows - 1, shape.cols - 1}) + 1;
}

Strided Strided::Block(const Shape& origin, const Shape& extent) const {
  Strided block = *this;
  block.offset = Index(origin);
  block.shape = extent;
  return block;
}

Strided Strided::Transposed() const {
  Strided result = *this;
  std::swap(result.shape.rows, result.shape.cols);
  std::swap(result.row_stride, result.col_stride);
  return result;
}

Strided Strided::BroadcastTo(const Shape& extent) const {
  Strided result = *this;
  result.shape = extent;
  if (shape.batch != extent.batch) result.batch_stride = 0;
  if (shape.rows != extent.rows) result.row_stride = 0;
  if (shape.cols != extent.cols) result.col_stride = 0;
  return result;
}

Strided Strided::Distinct() const {
  return Block({}, {batch_stride == 0 ? 1 : shape.batch, row_stride == 0 ? 1 : shape.rows,
                    col_stride == 0 ? 1 : shape.cols});
}

Box BoxFrom(const Shape& shape, int64_t first, int64_t most) {
  const auto [batch, rows, cols] = shape;
  const Shape at{first / cols / rows, first / cols % rows, first % cols};
  Shape box{1, 1, std::min(most, cols - at.cols)};
  if (box.cols == cols) box.rows = std::min(most / cols, rows - at.rows);
  if (box.cols == cols && box.rows == rows) {
    box.batch = std::min(most / (rows * cols), batch - at.batch);
  }
  return {at, box};
}

CopyRuns FindRuns(const Strided& to, const Strided& from) {
  const int64_t size = SizeOf(to.type);
  std::array<CopyRuns::Repeat, 3> dimensions = {{
      {to.shape.cols, to.col_stride * size, from.col_stride * size},
      {to.shape.rows, to.row_stride * size, from.row_stride * size},
      {to.shape.batch, to.batch_stride * size, from.batch_stride * size},
  }};
  std::ranges::sort(dimensions, {}, &CopyRuns::Repeat::to_pitch);

  CopyRuns runs{.run_bytes = size, .repeats = {}};
  size_t used = 0;
  for (const CopyRuns::Repeat& next : dimensions) {
    if (next.count == 1) continue;
    CopyRuns::Repeat* last = used == 0 ? nullptr : &runs.repeats[used - 1];
    if (next.to_pitch == runs.run_bytes && next.from_pitch == runs.run_bytes) {
      runs.run_bytes *= next.count;
    } else if (last != nullptr && next.to_pitch == last->to_pitch * last->count &&
               next.from_pitch == last->from_pitch * last->count) {
      last->count *= next.count;
    } else {
      runs.repeats[used++] = next;
    }
  }
  return runs;
}

void CopyElements(std::byte* to_base, const Strided& to, const std::byte* from_base,
                  const Strided& from) {
  if (to.shape.empty()) return;
  const CopyRuns runs = FindRuns(to, from);
  const auto& [inner, middle, outer] = runs.repeats;
  to_base += to.offset * SizeOf(to.type);
  from_base += from.offset * SizeOf(from.type);
  for (int64_t k = 0; k < outer.count; ++k) {
    for (int64_t j = 0; j < middle.count; ++j) {
      std::byte* target = to_base + (k * outer.to_pitch) + (j * middle.to_pitch);
      const std::byte* source = from_base + (k * outer.from_pitch) + (j * middle.from_pitch);
      for (int64_t i = 0; i < inner.count; ++i) {
        std::memcpy(target + (i * inner.to_pitch), source + (i * inner.from_pitch),
                    static_cast<size_t>(runs.run_bytes));
      }
    }
  }
}

}  // namespace gemm
