#pragma once

#include <atomic>
#include <cstdint>

#include "server/device/cuda/gpu_info.h"
#include "server/device/cuda/handles.h"
#include "server/device/operation.h"

namespace gemm {

/// One stream's splits and products of planes. After a split that is not exact, the products that
/// are queued behind it skip their work, since their job will start over.
///
/// Splits are known by their tickets' numbers. One thread queues, and another may ask WasExact.
class PlaneProducts {
 public:
  PlaneProducts(cudaStream_t stream, GpuInfo gpu);

  void Run(const SplitPlanes& op, uint64_t number);
  void Run(const Multiply& op);

  /// Call it once for each split, when that is over.
  bool WasExact(uint64_t number);

 private:
  /// Far more than the steps that a lane has in flight.
  static constexpr uint64_t kReports = 1024;

  int* spoiled() const { return static_cast<int*>(spoiled_.get()); }
  int* ReportOf(uint64_t number) const {
    return static_cast<int*>(reports_.get()) + (number % kReports);
  }
  void ClearIfReported();

  cudaStream_t stream_;
  const GpuInfo gpu_;
  Owned<void*, cudaFree> spoiled_;
  Owned<void*, cudaFreeHost> reports_;
  std::atomic<bool> must_clear_ = true;
};

}  // namespace gemm
