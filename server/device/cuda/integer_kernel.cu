// A shared-memory tiled product for the integer types that cuBLAS lacks, where planes do not pay.
#include <algorithm>
#include <bit>
#include <cstdint>

#include "common/base/arithmetic.h"
#include "server/device/cuda/grid.cuh"
#include "server/device/cuda/kernels.h"

namespace gemm {
namespace {

constexpr int kEdge = 64;             // A block computes a square of D this wide,
constexpr int kDepth = 16;            // taking this much of k at a time.
constexpr int kSide = 16;             // Its threads form a square this wide,
constexpr int kEach = kEdge / kSide;  // and each keeps kEach x kEach sums in registers.

// Copies kEdge rows by kDepth columns of `from`, k first. What lies outside reads as zero.
template <class T>
__device__ void Stage(T (&staged)[kDepth][kEdge + 1], const Tile& from, const Shape& origin) {
  const bool k_contiguous = from.view.col_stride == 1;
  const T* elements = reinterpret_cast<const T*>(from.base);
#pragma unroll
  for (int pass = 0; pass < kEdge * kDepth / (kSide * kSide); ++pass) {
    const int i = (pass * kSide + threadIdx.y) * kSide + threadIdx.x;
    const int row = k_contiguous ? i / kDepth : i % kEdge;
    const int k = k_contiguous ? i % kDepth : i / kEdge;
    const Shape at = Offset(origin, row, k);
    staged[k][row] = Inside(from, at) ? elements[from.view.Index(at)] : 0;
  }
}

// T is unsigned, so that sums wrap. `bt` is B transposed, which lets one Stage serve both factors.
// Each row of the grid takes `part` of k. Several rows must accumulate, which is exact in any
// order.
template <class T>
__global__ void __launch_bounds__(kSide* kSide)
    IntegerKernel(const Tile d, const Tile a, const Tile bt, const bool accumulate,
                  const int64_t part, const Grid<kEdge> grid) {
  __shared__ T a_staged[kDepth][kEdge + 1];
  __shared__ T b_staged[kDepth][kEdge + 1];
  const Shape origin = grid.Origin();
  T sums[kEach][kEach] = {};
  const int64_t end = min((blockIdx.y + 1) * part, a.view.shape.cols);
  for (int64_t first = blockIdx.y * part; first < end; first += kDepth) {
    Stage(a_staged, a, {origin.batch, origin.rows, first});
    Stage(b_staged, bt, {origin.batch, origin.cols, first});
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
#pragma unroll
        for (int j = 0; j < kEach; ++j) {
          sums[i][j] += a_staged[k][i * kSide + threadIdx.y] * b_staged[k][j * kSide + threadIdx.x];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      const Shape at = Offset(origin, i * kSide + threadIdx.y, j * kSide + threadIdx.x);
      if (!Inside(d, at)) continue;
      T& element = reinterpret_cast<T*>(d.base)[d.view.Index(at)];
      if (gridDim.y > 1) {
        atomicAdd(&element, sums[i][j]);
      } else {
        element = accumulate ? element + sums[i][j] : sums[i][j];
      }
    }
  }
}

// How many ways to split k, so that a small D with a long k still fills the device.
int64_t PartsOf(int64_t k, const Grid<kEdge>& grid, int multiprocessors) {
  const int64_t enough_blocks = std::bit_floor(4U * multiprocessors);
  constexpr int64_t kLeastPart = 256;
  return std::max<int64_t>(std::min(enough_blocks / grid.blocks, k / kLeastPart), 1);
}

}  // namespace

cudaError_t LaunchIntegerMultiply(const Multiply& op, int multiprocessors, cudaStream_t stream) {
  const Shape& shape = op.d.view.shape;
  const int64_t k = op.a.view.shape.cols;
  const Grid<kEdge> grid(shape);
  const int64_t parts = PartsOf(k, grid, multiprocessors);
  const auto kernel = op.d.view.type == ElementType::kI32 ? IntegerKernel<unsigned>
                                                          : IntegerKernel<unsigned long long>;
  const auto launch = [&](int64_t count, int64_t part) {
    kernel<<<dim3(grid.blocks, static_cast<unsigned>(count)), dim3(kSide, kSide), 0, stream>>>(
        op.d, op.a, op.b.Transposed(), op.accumulate, part, grid);
  };
  if (parts > 1 && !op.accumulate) launch(1, 0);  // An empty sum clears D.
  launch(parts, RoundUp(CeilDiv(k, parts), kDepth));
  return cudaGetLastError();
}

}  // namespace gemm
