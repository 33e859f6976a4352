// Choosing and opening the devices.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/device/cuda/gpu_info.h"
#include "server/device/device.h"

namespace gemm {

enum class BackendChoice { kAuto, kCuda, kCpu };

struct Backend {
  std::string name;  ///< "cuda" or "cpu".
  std::string note;  ///< Why kAuto took the CPU.
  std::vector<std::unique_ptr<Device>> devices;
};

/// Sets the variables that CUDA and OpenBLAS read. Opening a backend does so too, but a program
/// with threads must call this before it starts them: setenv can crash another thread's getenv.
void PrepareEnvironment();

/// Opens one device for each of `ordinals`, which may repeat. kAuto takes the CPU if CUDA finds no
/// GPU, or one of these is known to be unusable. A GPU that fails to open is an error.
Backend OpenBackend(BackendChoice choice, const std::vector<int>& ordinals, int lanes,
                    bool may_split_f32);

/// The functions of cuda_device.h, or stand-ins for them.
struct GpuDriver {
  std::function<std::optional<std::string>()> why_none;
  std::function<GpuInfo(int ordinal)> describe;
  std::function<std::unique_ptr<Device>(const GpuInfo&, int lanes)> open;
};

Backend OpenBackendWith(const GpuDriver& driver, BackendChoice choice,
                        const std::vector<int>& ordinals, int lanes);

}  // namespace gemm
