// A shared-memory tiled product for the integer types that cuBLAS lacks.
#include <cstdint>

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
template <class T>
__global__ void __launch_bounds__(kSide* kSide)
    IntegerKernel(const Tile d, const Tile a, const Tile bt, const bool accumulate,
                  const Grid<kEdge> grid) {
  __shared__ T a_staged[kDepth][kEdge + 1];
  __shared__ T b_staged[kDepth][kEdge + 1];
  const Shape origin = grid.Origin();
  T sums[kEach][kEach] = {};
  for (int64_t first = 0; first < a.view.shape.cols; first += kDepth) {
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
      element = accumulate ? element + sums[i][j] : sums[i][j];
    }
  }
}

}  // namespace

cudaError_t LaunchIntegerMultiply(const Multiply& op, cudaStream_t stream) {
  const Shape& shape = op.d.view.shape;
  const bool wide = shape.rows > kEdge / 2 && shape.cols > kEdge / 2;
  if (wide && op.a.view.shape.cols > kDepth && HasByteKernel()) {
    return LaunchByteMultiply(op, stream);
  }
  const Grid<kEdge> grid(shape);
  const auto kernel =
      op.d.view.type == ElementType::kI32 ? IntegerKernel<uint32_t> : IntegerKernel<uint64_t>;
  kernel<<<grid.blocks, dim3(kSide, kSide), 0, stream>>>(op.d, op.a, op.b.Transposed(),
                                                         op.accumulate, grid);
  return cudaGetLastError();
}

}  // namespace gemm
