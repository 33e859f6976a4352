#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "server/device/device.h"

namespace gemm {

inline constexpr int64_t kNoStep = -1;

struct Step {
  int64_t number = 0;  ///< Higher than that of the step before.
  Queue queue = kComputeQueue;
  Operation operation;

  /// Steps on other queues that must be over first. Earlier steps of the compute queue always are,
  /// while copies may overtake each other.
  std::array<int64_t, 2> after{kNoStep, kNoStep};

  /// For an upload, a download or a split: which of the job's inputs and outputs it is about.
  size_t matrix = SIZE_MAX;

  /// It is not even queued until the steps in `after`, and all before them, have succeeded.
  bool needs_success = false;
};

/// Gives an operation's next step, or nothing after the last.
using Steps = std::function<std::optional<Step>()>;

}  // namespace gemm
