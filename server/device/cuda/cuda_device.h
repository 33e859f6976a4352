// The only header of this folder that others include. It needs no CUDA header itself.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/device/device.h"

namespace gemm {

/// Why no GPU can be used, or nothing if one can. Call it before starting threads: the first call
/// sets environment variables for CUDA.
std::optional<std::string> WhyNoCuda();

/// Throws kDeviceFailure, or kInvalidArgument if there is no GPU with this ordinal.
std::unique_ptr<Device> OpenCudaDevice(int ordinal, int lanes);

}  // namespace gemm
