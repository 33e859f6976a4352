#pragma once

#include "server/device/operation.h"

namespace gemm {

/// Cuts a batch of matrices into rectangles, one for each thread block. A step is far too small for
/// their number to pass the limit of a grid's first dimension.
template <int kHeight, int kWidth = kHeight>
struct Grid {
  explicit Grid(const Shape& shape)
      : down(static_cast<unsigned>((shape.rows + kHeight - 1) / kHeight)),
        across(static_cast<unsigned>((shape.cols + kWidth - 1) / kWidth)),
        blocks(static_cast<unsigned>(shape.batch) * down * across) {}

  /// The first element of the calling block's rectangle.
  __device__ Shape Origin() const {
    return {blockIdx.x / across / down, int64_t{blockIdx.x / across % down} * kHeight,
            int64_t{blockIdx.x % across} * kWidth};
  }

  /// Of any rectangle, in an order in which those near each other share more of their factors.
  __device__ Shape OriginInBands(unsigned number) const {
    constexpr unsigned kBand = 8;
    const unsigned id = number % (down * across);
    const unsigned top = id / across / kBand * kBand;
    const unsigned height = min(kBand, down - top);
    const unsigned in_band = id - (top * across);
    return {number / across / down, int64_t{top + (in_band % height)} * kHeight,
            int64_t{in_band / height} * kWidth};
  }

  unsigned down;
  unsigned across;
  unsigned blocks;
};

__device__ inline Shape Offset(const Shape& origin, int64_t rows, int64_t cols) {
  return {origin.batch, origin.rows + rows, origin.cols + cols};
}

__device__ inline bool Inside(const Tile& tile, const Shape& at) {
  return at.rows < tile.view.shape.rows && at.cols < tile.view.shape.cols;
}

}  // namespace gemm
