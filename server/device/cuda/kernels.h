// Our own kernels. Each function launches one and returns the launch's status.
#pragma once

#include <cuda_runtime_api.h>

#include "server/device/cuda/gpu_info.h"
#include "server/device/part_copy.h"

namespace gemm {

cudaError_t LaunchRepack(const Repack& op, cudaStream_t stream);
cudaError_t LaunchFinish(const Finish& op, cudaStream_t stream);

/// LaunchRepack's faster way, for real types where nothing is converted or transposed.
bool OnlyRealigns(const Repack& op);
cudaError_t LaunchRealign(const Repack& op, cudaStream_t stream);

/// See RoutineLibrary. `largest` is on the device, and starts as 0.
cudaError_t LaunchPartCopy(const PartCopy& op, cudaStream_t stream);
cudaError_t LaunchLargest(const Tile& tile, double* largest, cudaStream_t stream);
cudaError_t LaunchMeasureColumns(ColumnMeasure measure, const Tile& to, const Tile& from,
                                 cudaStream_t stream);

/// `out_of_range` is on the host, and is set to 1 if an integer score does not fit in its type.
cudaError_t LaunchMeasureRows(const MeasureRows& op, cudaStream_t stream);
cudaError_t LaunchSelectRows(const SelectRows& op, int multiprocessors, cudaStream_t stream);
cudaError_t LaunchRankRows(const RankRows& op, int* out_of_range, cudaStream_t stream);

/// For i32 and i64, in any layout and size.
cudaError_t LaunchIntegerMultiply(const Multiply& op, int multiprocessors, cudaStream_t stream);

/// For the current device.
PlaneKernels FindPlaneKernels();

/// Set to 1 by a SplitPlanes that is not exact. Only the one that sets `on_device` sets `on_host`.
struct SplitFlags {
  int* on_device;
  int* on_host;
};
cudaError_t LaunchSplit(const SplitPlanes& op, const SplitFlags& flags, cudaStream_t stream);

/// While the flag `spoiled` is set, it takes the product for zero.
cudaError_t LaunchPlaneMultiply(const Multiply& op, const GpuInfo& gpu, const int* spoiled,
                                cudaStream_t stream);

}  // namespace gemm
