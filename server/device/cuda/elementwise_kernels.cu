#include "server/device/cuda/grid.cuh"
#include "server/device/cuda/kernels.h"
#include "server/device/elementwise.h"

namespace gemm {
namespace {

constexpr int kEdge = 32;
constexpr int kPasses = 4;
constexpr int kLines = kEdge / kPasses;

// Goes through shared memory, so that reads and writes are both coalesced whatever the layouts.
template <class Value>
__global__ void RepackKernel(const Repack op, const Grid<kEdge> grid) {
  __shared__ Value square[kEdge][kEdge + 1];  // The odd width spreads a column over the banks.
  const Shape origin = grid.Origin();
  const bool read_rows = op.from.view.col_stride == 1;
  for (int line = threadIdx.y; line < kEdge; line += kLines) {
    const int row = read_rows ? line : threadIdx.x;
    const int col = read_rows ? threadIdx.x : line;
    square[row][col] = ReadForRepack<Value>(op, Offset(origin, row, col));
  }
  __syncthreads();
  const bool write_rows = op.to.view.col_stride == 1;
  for (int line = threadIdx.y; line < kEdge; line += kLines) {
    const int row = write_rows ? line : threadIdx.x;
    const int col = write_rows ? threadIdx.x : line;
    const Shape at = Offset(origin, row, col);
    if (Inside(op.to, at)) WriteRepacked(op, at, square[row][col]);
  }
}

template <class Sum>
__global__ void FinishKernel(const Finish op, const Sum alpha, const Sum beta,
                             const Grid<kEdge> grid) {
  const Shape origin = grid.Origin();
  for (int row = threadIdx.y; row < kEdge; row += kLines) {
    const Shape at = Offset(origin, row, threadIdx.x);
    if (Inside(op.d, at)) FinishElement(op, alpha, beta, at);
  }
}

}  // namespace

cudaError_t LaunchRepack(const Repack& op, cudaStream_t stream) {
  if (OnlyRealigns(op)) return LaunchRealign(op, stream);
  const Grid<kEdge> grid(op.to.view.shape);
  VisitSumType(op.from.view.type, [&](auto tag) {
    RepackKernel<decltype(tag)><<<grid.blocks, dim3(kEdge, kLines), 0, stream>>>(op, grid);
  });
  return cudaGetLastError();
}

cudaError_t LaunchFinish(const Finish& op, cudaStream_t stream) {
  const Grid<kEdge> grid(op.d.view.shape);
  VisitSumType(op.finish_type, [&](auto tag) {
    using Sum = decltype(tag);
    FinishKernel<<<grid.blocks, dim3(kEdge, kLines), 0, stream>>>(op, ScalarAs<Sum>(op.alpha),
                                                                  ScalarAs<Sum>(op.beta), grid);
  });
  return cudaGetLastError();
}

}  // namespace gemm
