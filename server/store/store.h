// The only source of memory for matrices, on the host and on the devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "server/device/device.h"
#include "server/store/arena.h"
#include "server/store/buffer.h"
#include "server/store/device_memory.h"

namespace gemm {

using Devices = std::span<const std::unique_ptr<Device>>;

struct StoreOptions {
  int64_t host_bytes = 0;
  std::vector<int64_t> device_bytes;  ///< One for each device.
};

/// Thread-safe. It must outlive its buffers.
class Store {
 public:
  Store(Devices devices, const StoreOptions& options);

  /// Pending buffers for all of `specs` under one reservation, or for none: throws kOverloaded, or
  /// kTooLarge if they could never fit beside the `held` bytes of budget that the same request
  /// already uses. May block while the pool grows.
  std::vector<BufferPtr> CreateBuffers(std::span<const BufferSpec> specs, int64_t held = 0);

  DeviceMemory& device(size_t index) { return devices_[index]; }
  MemoryInfo host_info() const { return host_.info(); }

 private:
  Arena host_;
  std::deque<DeviceMemory> devices_;
};

}  // namespace gemm
