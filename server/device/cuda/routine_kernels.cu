#include <algorithm>

#include "server/device/cuda/grid.cuh"
#include "server/device/cuda/kernels.h"

namespace gemm {
namespace {

constexpr int kThreads = 256;
constexpr int kWarp = 32;

// A block's lines of `from` stay in the cache, if that is transposed.
template <class Value>
__global__ void PartCopyKernel(const PartCopy op, const Grid<kWarp> grid) {
  const Shape origin = grid.Origin();
  for (int col = threadIdx.y; col < kWarp; col += blockDim.y) {
    const Shape at = Offset(origin, threadIdx.x, col);
    if (Inside(op.to, at)) CopyPartElement<Value>(op, at);
  }
}

// The bits of magnitudes have their order, with NaN above infinity.
template <class Real>
__global__ void LargestKernel(const Real* values, int64_t count, unsigned long long* largest) {
  unsigned long long own = 0;
  for (int64_t i = (blockIdx.x * kThreads) + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    own = max(own, static_cast<unsigned long long>(__double_as_longlong(values[i])) << 1 >> 1);
  }
  for (int step = kWarp / 2; step > 0; step /= 2) own = max(own, __shfl_xor_sync(~0U, own, step));
  if (threadIdx.x % kWarp == 0) atomicMax(largest, own);
}

// One block for each column.
__global__ void ColumnKernel(const ColumnMeasure measure, const Tile to, const Tile from) {
  __shared__ double sums[kThreads];
  double sum = 0;
  for (int64_t row = threadIdx.x; row < from.view.shape.rows; row += kThreads) {
    sum = Merge(measure, sum, from, {0, row, blockIdx.x});
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int i = 1; i < kThreads; ++i) sum = Merge(measure, sum, sums[i]);
  StoreElement(to.view.type, to.first(), blockIdx.x, sum);
}

}  // namespace

cudaError_t LaunchPartCopy(const PartCopy& op, cudaStream_t stream) {
  const Grid<kWarp> grid(op.to.view.shape);
  VisitSumType(op.to.view.type, [&](auto tag) {
    PartCopyKernel<decltype(tag)>
        <<<grid.blocks, dim3(kWarp, kThreads / kWarp), 0, stream>>>(op, grid);
  });
  return cudaGetLastError();
}

cudaError_t LaunchLargest(const Tile& tile, double* largest, cudaStream_t stream) {
  const ElementType real = RealType(tile.view.type);
  const int64_t count = tile.bytes() / SizeOf(real);
  const auto blocks = static_cast<unsigned>(std::min<int64_t>(CeilDiv(count, 4 * kThreads), 4096));
  auto* const bits = reinterpret_cast<unsigned long long*>(largest);
  if (real == ElementType::kF32) {
    LargestKernel<<<blocks, kThreads, 0, stream>>>(reinterpret_cast<float*>(tile.first()), count,
                                                   bits);
  } else {
    LargestKernel<<<blocks, kThreads, 0, stream>>>(reinterpret_cast<double*>(tile.first()), count,
                                                   bits);
  }
  return cudaGetLastError();
}

cudaError_t LaunchMeasureColumns(ColumnMeasure measure, const Tile& to, const Tile& from,
                                 cudaStream_t stream) {
  ColumnKernel<<<static_cast<unsigned>(from.view.shape.cols), kThreads, 0, stream>>>(measure, to,
                                                                                     from);
  return cudaGetLastError();
}

}  // namespace gemm
