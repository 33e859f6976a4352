#include "server/device/backend.h"

#include <mutex>

#include "common/base/text.h"
#include "server/device/cpu/cpu_device.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/cuda/cuda_device.h"
#include "server/device/cuda/environment.h"
#include "server/device/cuda/known_faults.h"

namespace gemm {

void PrepareEnvironment() {
  static std::once_flag once;
  std::call_once(once, [] {
    PrepareCudaEnvironment();
    TuneOpenBlas();
  });
}

Backend OpenBackendWith(const GpuDriver& driver, BackendChoice choice,
                        const std::vector<int>& ordinals, int lanes) {
  PrepareEnvironment();
  Backend backend;
  if (choice != BackendChoice::kCpu) {
    std::optional<std::string> reason = driver.why_none();
    std::vector<GpuInfo> gpus;
    for (size_t i = 0; i < ordinals.size() && !reason; ++i) {
      reason = WhyUnusable(gpus.emplace_back(driver.describe(ordinals[i])));
    }
    if (!reason) {
      backend.name = "cuda";
      for (const GpuInfo& gpu : gpus) backend.devices.push_back(driver.open(gpu, lanes));
      return backend;
    }
    backend.note = Cat("no usable GPU: ", *reason);
    if (choice == BackendChoice::kCuda) Fail(ErrorCode::kDeviceFailure, backend.note);
  }
  backend.name = "cpu";
  StartOpenBlas();
  for (size_t i = 0; i < ordinals.size(); ++i) backend.devices.push_back(OpenCpuDevice(lanes));
  return backend;
}

Backend OpenBackend(BackendChoice choice, const std::vector<int>& ordinals, int lanes,
                    bool may_split_f32) {
  const auto describe = [=](int ordinal) {
    GpuInfo gpu = DescribeGpu(ordinal);
    gpu.may_split_f32 = may_split_f32;
    return gpu;
  };
  return OpenBackendWith({WhyNoCuda, describe, OpenGpu}, choice, ordinals, lanes);
}

}  // namespace gemm
