#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "server/device/routine_library.h"

namespace gemm {

/// cuBLAS and cuSOLVER on one stream of the current device. It loads each when it first needs it.
std::unique_ptr<RoutineLibrary> OpenCudaRoutines(cudaStream_t stream);

}  // namespace gemm
