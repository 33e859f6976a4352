#include "server/device/cuda/plane_products.h"

#include <utility>

#include "server/device/cuda/kernels.h"

namespace gemm {

PlaneProducts::PlaneProducts(cudaStream_t stream, GpuInfo gpu)
    : stream_(stream),
      gpu_(std::move(gpu)),
      spoiled_(Make<decltype(spoiled_)>("cudaMalloc", cudaMalloc, sizeof(int))) {}

void PlaneProducts::Run(const SplitPlanes& op, int* inexact) {
  ClearIfReported();
  Check(LaunchSplit(op, {.on_device = spoiled(), .on_host = inexact}, stream_), "the split kernel");
}

// cuBLASLt can multiply planes at about the same speed, but it keeps its sums inside the tensor
// cores, which truncate them. On lognormal data its error was up to four times that of plain f32.
// Our kernel takes the sums out after every 32 terms.
void PlaneProducts::Run(const Multiply& op) {
  ClearIfReported();
  Check(LaunchPlaneMultiply(op, gpu_, spoiled(), stream_), "the plane kernel");
}

// A lane passes to another job only when all of its operations have been reported.
void PlaneProducts::ClearIfReported() {
  if (!must_clear_.exchange(false)) return;
  const cudaError_t status = cudaMemsetAsync(spoiled_.get(), 0, sizeof(int), stream_);
  if (status != cudaSuccess) must_clear_ = true;
  Check(status, "cudaMemsetAsync");
}

}  // namespace gemm
