// The canonical form of a view: layout, leading dimension and transposes folded into strides.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gemm/element_type.h"
#include "gemm/view.h"

namespace gemm {

/// The extent of a batch of matrices, or a position in one.
struct Shape {
  int64_t batch = 0;
  int64_t rows = 0;
  int64_t cols = 0;

  constexpr bool empty() const { return batch == 0 || rows == 0 || cols == 0; }
  constexpr int64_t elements() const { return empty() ? 0 : batch * rows * cols; }
  bool operator==(const Shape&) const = default;
};

/// Offsets and strides count elements. A stride of 0 broadcasts.
struct Strided {
  ElementType type = ElementType::kF64;
  Shape shape;
  int64_t offset = 0;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 0;

  static Strided Packed(ElementType type, const Shape& shape, Layout layout, int64_t offset = 0);

  constexpr int64_t Index(const Shape& at) const {
    return offset + (at.batch * batch_stride) + (at.rows * row_stride) + (at.cols * col_stride);
  }

  /// A layout that describes it. Where both do, as for a packed vector, either may be given.
  constexpr Layout layout() const {
    return col_stride == 1 && row_stride >= shape.cols ? Layout::kRowMajor : Layout::kColMajor;
  }
  constexpr int64_t leading_dimension() const {
    return layout() == Layout::kRowMajor ? row_stride : col_stride;
  }

  /// Elements from the start of the buffer to just past the last one viewed.
  int64_t End() const;

  Strided Block(const Shape& origin, const Shape& extent) const;
  Strided Transposed() const;

  /// Repeats the dimensions of extent 1 to fill `extent`.
  Strided BroadcastTo(const Shape& extent) const;

  /// Undoes broadcasting: the distinct elements alone.
  Strided Distinct() const;
};

/// A part of a shape.
struct Box {
  Shape origin;
  Shape extent;
};

/// The largest box of at most `most` elements that begins with element number `first`, counting row
/// by row: whole matrices, whole rows, or a part of one row.
Box BoxFrom(const Shape& shape, int64_t first, int64_t most);

/// A copy between two views, as few and as long runs of bytes as their strides allow.
struct CopyRuns {
  struct Repeat {
    int64_t count = 1;
    int64_t to_pitch = 0;  // Bytes.
    int64_t from_pitch = 0;
  };
  int64_t run_bytes = 0;
  std::array<Repeat, 3> repeats;  // Innermost first.
};

/// The views have the same type and shape, and are not empty.
CopyRuns FindRuns(const Strided& to, const Strided& from);

/// Copies between views of the same type and shape that do not overlap. Needs no alignment.
void CopyElements(std::byte* to_base, const Strided& to, const std::byte* from_base,
                  const Strided& from);

}  // namespace gemm
