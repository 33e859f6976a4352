#pragma once

#include <atomic>

#include "server/device/cuda/gpu_info.h"
#include "server/device/cuda/handles.h"
#include "server/device/operation.h"

namespace gemm {

/// One stream's splits and products of planes. After a split that is not exact, the products that
/// are queued behind it skip their work, since their job will start over.
///
/// One thread queues, and another may call NoteInexact.
class PlaneProducts {
 public:
  PlaneProducts(cudaStream_t stream, GpuInfo gpu);

  /// `inexact` is on the host, and is set to 1 if the split is not exact.
  void Run(const SplitPlanes& op, int* inexact);
  void Run(const Multiply& op);

  /// Call it when such a split is over.
  void NoteInexact() { must_clear_ = true; }

 private:
  int* spoiled() const { return static_cast<int*>(spoiled_.get()); }
  void ClearIfReported();

  cudaStream_t stream_;
  const GpuInfo gpu_;
  Owned<void*, cudaFree> spoiled_;
  std::atomic<bool> must_clear_ = true;
};

}  // namespace gemm
