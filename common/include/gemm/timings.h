#pragma once

#include <chrono>

namespace gemm {

/// Where a job's time went inside the daemon. The last three overlap in a pipelined product.
struct Timings {
  std::chrono::nanoseconds queued{};
  std::chrono::nanoseconds uploading{};  ///< From the daemon's memory to the device.
  std::chrono::nanoseconds computing{};
  std::chrono::nanoseconds downloading{};
};

}  // namespace gemm
