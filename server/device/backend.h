// Choosing and opening the devices.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/device/device.h"

namespace gemm {

enum class BackendChoice { kAuto, kCuda, kCpu };

struct Backend {
  std::string name;  ///< "cuda" or "cpu".
  std::string note;  ///< Why kAuto took the CPU.
  std::vector<std::unique_ptr<Device>> devices;
};

/// Opens one device for each of `ordinals`, which may repeat. kAuto takes the CPU only if CUDA
/// finds no GPU at all; a GPU that is there but fails to open is an error.
Backend OpenBackend(BackendChoice choice, const std::vector<int>& ordinals, int lanes);

}  // namespace gemm
