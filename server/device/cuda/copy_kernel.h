// Small copies made by a kernel, many to a launch.
#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "server/device/operation.h"

namespace gemm {

/// Either side of a copy may be pinned host memory, and none moves 2 GiB. The side that `kind` puts
/// on the host is gone through in the order in which it lies. Returns the launches' status.
cudaError_t LaunchCopies(std::span<const TileCopy> copies, cudaMemcpyKind kind,
                         cudaStream_t stream);

}  // namespace gemm
