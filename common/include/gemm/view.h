#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

#include "gemm/element_type.h"
#include "gemm/error.h"

namespace gemm {

enum class Layout { kRowMajor, kColMajor };

/// How a matrix, or a batch of matrices, lies in a buffer. Offsets and strides count elements.
///
/// With no leading dimension, batch stride or offset it must fill its buffer exactly, so that a
/// wrong element type or shape is caught. Otherwise it must lie inside the buffer.
struct ViewSpec {
  ElementType type = ElementType::kF64;
  int64_t rows = 0;
  int64_t cols = 0;
  Layout layout = Layout::kRowMajor;
  int64_t leading_dimension = 0;  ///< From one row (column) to the next. 0 means packed.
  int64_t batch = 1;              ///< A batch of 1 is broadcast.
  int64_t batch_stride = 0;       ///< 0 means rows (columns) times the leading dimension.
  int64_t offset = 0;

  /// The same elements, with rows and columns exchanged.
  ViewSpec Transposed() const;

  /// The `height` x `width` block at (`row`, `col`) of each matrix. Throws Error if it is not
  /// inside, or if this view does not fit a buffer of `buffer_bytes`.
  ViewSpec Block(int64_t row, int64_t col, int64_t height, int64_t width,
                 int64_t buffer_bytes) const;

  bool operator==(const ViewSpec&) const = default;
};

/// The extents that an array library gives a matrix: one for a vector, none for a scalar. The
/// daemon keeps them with a stored matrix or a job and hands them back; products never look at
/// them.
using ArrayShape = std::optional<std::vector<int64_t>>;

/// A matrix in memory that the caller owns. It is checked when it is used.
template <class Byte>
class BasicView {
 public:
  BasicView(std::span<Byte> bytes, const ViewSpec& spec) : bytes_(bytes), spec_(spec) {}
  template <class Other>
    requires std::is_convertible_v<Other*, Byte*>
  BasicView(const BasicView<Other>& other) : bytes_(other.bytes()), spec_(other.spec()) {}

  std::span<Byte> bytes() const { return bytes_; }
  const ViewSpec& spec() const { return spec_; }

  BasicView Transposed() const { return {bytes_, spec_.Transposed()}; }

  /// A sub-matrix of each matrix in the batch; nothing is copied.
  BasicView Block(int64_t row, int64_t col, int64_t height, int64_t width) const {
    return {bytes_, spec_.Block(row, col, height, width, std::ssize(bytes_))};
  }

  /// `count` matrices like this one, one after another. Blocks are as far apart as their wholes.
  BasicView Batched(int64_t count) const {
    BasicView result = *this;
    result.spec_.batch = count;
    return result;
  }

  /// `count` matrices like this one, `stride` elements apart. Throws Error if `stride` is 0.
  BasicView Batched(int64_t count, int64_t stride) const {
    if (stride == 0) {
      throw Error(ErrorCode::kInvalidArgument,
                  "the batch stride is 0; to broadcast a matrix, leave it a batch of 1");
    }
    BasicView result = Batched(count);
    result.spec_.batch_stride = stride;
    return result;
  }

 private:
  std::span<Byte> bytes_;
  ViewSpec spec_;
};

using View = BasicView<const std::byte>;
using MutableView = BasicView<std::byte>;

/// A vector, array or span that knows its size and is not about to be destroyed.
template <class Range>
concept ElementRange = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
                       std::ranges::borrowed_range<Range>;

/// Views `elements` row by row: a MutableView if they can be written, else a View.
template <ElementRange Range>
auto RowMajor(Range&& elements, int64_t rows, int64_t cols, int64_t leading_dimension = 0) {
  const std::span all(std::ranges::data(elements), std::ranges::size(elements));
  const ViewSpec spec{.type = ElementTypeOf<std::ranges::range_value_t<Range>>(),
                      .rows = rows,
                      .cols = cols,
                      .leading_dimension = leading_dimension};
  if constexpr (std::is_const_v<typename decltype(all)::element_type>) {
    return View(std::as_bytes(all), spec);
  } else {
    return MutableView(std::as_writable_bytes(all), spec);
  }
}

/// Views `elements` column by column.
template <ElementRange Range>
auto ColMajor(Range&& elements, int64_t rows, int64_t cols, int64_t leading_dimension = 0) {
  // NOLINTNEXTLINE(readability-suspicious-call-argument): the transpose is row-major.
  return RowMajor(elements, cols, rows, leading_dimension).Transposed();
}

}  // namespace gemm
