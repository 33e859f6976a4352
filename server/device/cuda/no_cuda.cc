// Takes the place of this folder in a build without the CUDA toolkit.
#include "common/text.h"
#include "server/device/cuda/cuda_device.h"

namespace gemm {

std::optional<std::string> WhyNoCuda() { return "gemmd was built without the CUDA toolkit"; }

std::unique_ptr<Device> OpenCudaDevice(int /*ordinal*/, int /*lanes*/) {
  Fail(ErrorCode::kDeviceFailure, *WhyNoCuda());
}

}  // namespace gemm
