#include "server/device/backend.h"

#include "common/text.h"
#include "server/device/cpu/cpu_device.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/cuda/cuda_device.h"

namespace gemm {

Backend OpenBackend(BackendChoice choice, const std::vector<int>& ordinals, int lanes) {
  Backend backend;
  if (choice != BackendChoice::kCpu) {
    const std::optional<std::string> reason = WhyNoCuda();
    if (!reason) {
      backend.name = "cuda";
      for (const int ordinal : ordinals) backend.devices.push_back(OpenCudaDevice(ordinal, lanes));
      return backend;
    }
    backend.note = Cat("no usable GPU: ", *reason);
    if (choice == BackendChoice::kCuda) Fail(ErrorCode::kDeviceFailure, backend.note);
  }
  backend.name = "cpu";
  TuneOpenBlas();
  for (size_t i = 0; i < ordinals.size(); ++i) backend.devices.push_back(OpenCpuDevice(lanes));
  return backend;
}

}  // namespace gemm
