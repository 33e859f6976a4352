#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "gemm/error.h"
#include "gemm/timings.h"
#include "gemm/view.h"

namespace gemm {

/// A higher priority goes first, but leaves a lower one a small part of the device's time.
enum class Priority { kLow, kNormal, kHigh };

/// A job is queued, then running, and ends for good in one of the last three states. It can end
/// without having run.
enum class JobState { kQueued, kRunning, kSucceeded, kFailed, kCancelled };

/// Fields are only ever appended.
struct JobStatus {
  std::string id{};
  JobState state = JobState::kQueued;
  Priority priority = Priority::kNormal;
  ViewSpec result{};  ///< Known from the start.
  ArrayShape array_shape{};
  std::string name{};            ///< What the result is stored as, or empty.
  std::optional<Error> error{};  ///< If it failed or was cancelled.
  Timings timings{};             ///< `queued` is set when it starts, and the rest when it ends.
  std::chrono::system_clock::time_point submitted{};
  bool has_result = false;  ///< It succeeded, and its result has not been deleted.

  bool ended() const { return state != JobState::kQueued && state != JobState::kRunning; }
};

}  // namespace gemm
