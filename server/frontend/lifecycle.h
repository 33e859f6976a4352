// Whether the daemon admits work, and whether any that it has accepted is unfinished.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "common/base/text.h"
#include "gemm/error.h"
#include "server/store/budget.h"

namespace gemm {

/// Thread-safe. It must outlive its errands.
class Lifecycle {
 public:
  /// Held by whatever a daemon that is stopping waits for: a call, an upload, a job, or a result
  /// that nobody has fetched.
  Budget::Share NewErrand() { return errands_.TryTake(1).value(); }
  bool idle() const { return errands_.used() == 0; }

  /// No new work is admitted from now on. The first fault, if there is one, is the cause.
  void Stop(const std::optional<Error>& fault = std::nullopt) {
    const std::lock_guard lock(mutex_);
    if (!fault_) fault_ = fault;
    stopping_ = true;
  }
  bool stopping() const { return stopping_; }

  std::optional<Error> fault() const {
    const std::lock_guard lock(mutex_);
    return fault_;
  }

  /// Throws kUnavailable once it is stopping. What `continues` an upload is let in all the same,
  /// unless a device has failed.
  void CheckAdmits(bool continues = false) const {
    if (!stopping_) return;
    if (const std::optional<Error> cause = fault()) {
      Fail(ErrorCode::kUnavailable, "the daemon is stopping, because ", cause->what());
    }
    if (!continues) Fail(ErrorCode::kUnavailable, "the daemon is stopping, and takes no new work");
  }

 private:
  Budget errands_{INT64_MAX};
  std::atomic<bool> stopping_ = false;
  mutable std::mutex mutex_;  // Guards fault_.
  std::optional<Error> fault_;
};

}  // namespace gemm
