#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "common/ops/product.h"
#include "common/os/clock.h"
#include "gemm/error.h"
#include "gemm/job_status.h"
#include "gemm/timings.h"
#include "server/store/buffer.h"
#include "server/store/owner.h"

namespace gemm {

/// The scheduler's number for a job. An older job has a lower one.
using JobId = uint64_t;

/// A product and the buffers that its views look into.
struct JobRequest {
  Owner owner{};             ///< Whose share of the devices it uses.
  std::string connection{};  ///< Stands in for a session, if it was submitted without one.
  Product product{};
  /// One for each input of the product that is present. Each is ready, or is pending on `prepared`
  /// or on a job that was submitted earlier.
  PerInput<BufferPtr> inputs{};
  /// Pending; the job settles it. If it is reusable, the result may be left on a device alone.
  BufferPtr output{};
  std::stop_token cancel{};
  Priority priority = Priority::kNormal;
  std::optional<Duration> timeout{};
  bool reproducible = false;
  /// If there is one, it settles when all of the job's buffers have their memory.
  std::shared_ptr<Settlement> prepared{};
  /// Called on the scheduler's thread, with the time that the job waited. It must not block.
  std::function<void(Duration)> on_start{};
};

struct JobOutcome {
  std::optional<Error> error;
  Timings timings;

  JobState state() const {
    if (!error) return JobState::kSucceeded;
    return error->code() == ErrorCode::kCancelled ? JobState::kCancelled : JobState::kFailed;
  }
};

/// Called once, on the scheduler's thread, and must not block. The job has by then let go of all
/// that it held, unless it was stopped with steps in flight: those keep its memory until they end.
using JobDone = std::function<void(JobOutcome)>;

/// Runs a task on the scheduler's thread. Thread-safe.
using Poster = std::function<void(std::function<void()>)>;

}  // namespace gemm
