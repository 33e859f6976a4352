#pragma once

#include <memory>

#include "server/device/device.h"

namespace gemm {

DeviceTraits CpuTraits();

/// OpenBLAS on worker threads. Tests pass other traits, to make it copy and pad as a GPU does.
std::unique_ptr<Device> OpenCpuDevice(int lanes, const DeviceTraits& traits = CpuTraits());

}  // namespace gemm
