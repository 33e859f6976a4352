// Takes the place of this folder in a build without the CUDA toolkit.
#include "common/base/text.h"
#include "server/device/cuda/cuda_device.h"

namespace gemm {

std::optional<std::string> WhyNoCuda() { return "gemmd was built without the CUDA toolkit"; }

GpuInfo DescribeGpu(int /*ordinal*/) { Fail(ErrorCode::kDeviceFailure, *WhyNoCuda()); }

std::unique_ptr<Device> OpenGpu(const GpuInfo& /*gpu*/, int /*lanes*/) {
  Fail(ErrorCode::kDeviceFailure, *WhyNoCuda());
}

}  // namespace gemm
