#pragma once

#include "server/device/cuda/cuda_lane.h"
#include "server/device/traits.h"

namespace gemm {

/// What the planner must know of the GPU that `lane` is on.
DeviceTraits TraitsOf(const cudaDeviceProp& properties, CudaLane& lane);

}  // namespace gemm
