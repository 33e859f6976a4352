#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "common/clock.h"

namespace gemm {

/// The requests that found no host memory, and how much of their spare regions clients should give
/// back for them. A region is slow to make again, so they are not asked for all. Thread-safe.
class Shortages {
 public:
  struct State {
    int64_t count = 0;
    int64_t wanted_bytes = 0;
  };

  /// Asks for `margin` more than a request needs, so that the next few are not refused as well.
  explicit Shortages(int64_t margin) : margin_(margin) {}

  /// The largest of the last second counts. They do not add up, since each that is tried again is
  /// noted again.
  void NoteRefused(int64_t bytes, Time now = std::chrono::steady_clock::now()) {
    const std::lock_guard lock(mutex_);
    ++state_.count;
    if (bytes + margin_ < state_.wanted_bytes && now < stands_until_) return;
    state_.wanted_bytes = bytes + margin_;
    stands_until_ = now + std::chrono::seconds(1);
  }

  void NoteFreed(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    state_.wanted_bytes = std::max<int64_t>(state_.wanted_bytes - bytes, 0);
  }

  State state() const {
    const std::lock_guard lock(mutex_);
    return state_;
  }

 private:
  const int64_t margin_;
  mutable std::mutex mutex_;  // Guards all that follows.
  State state_;
  Time stands_until_;
};

}  // namespace gemm
