#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>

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

  /// Requests do not add up, since each that is tried again is noted again.
  void NoteRefused(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    state_ = {state_.count + 1, std::max(state_.wanted_bytes, bytes + margin_)};
  }

  void NoteReleased(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    state_.wanted_bytes = std::max<int64_t>(state_.wanted_bytes - bytes, 0);
  }

  State state() const {
    const std::lock_guard lock(mutex_);
    return state_;
  }

 private:
  const int64_t margin_;
  mutable std::mutex mutex_;  // Guards state_.
  State state_;
};

}  // namespace gemm
