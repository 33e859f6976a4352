#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "common/os/clock.h"

namespace gemm {

/// The requests that found no host memory, and how much of their spare regions clients should give
/// back for them. A region is slow to make again, so they are not asked for all. Thread-safe.
class Shortages {
 public:
  struct State {
    int64_t count = 0;
    int64_t wanted_bytes = 0;
  };

  /// In place of a caller, where the daemon as a whole is short.
  static constexpr const char* kEveryone = "";

  /// Asks for `margin` more than a request needs, so that the next few are not refused as well.
  explicit Shortages(int64_t margin) : margin_(margin) {}

  /// The largest of the last second counts. They do not add up, since each that is tried again is
  /// noted again. A request that met the limit of its `caller` concerns that caller's clients
  /// alone.
  void NoteRefused(const std::string& caller, int64_t bytes,
                   Time now = std::chrono::steady_clock::now()) {
    const std::lock_guard lock(mutex_);
    Need& need = needs_[caller];
    ++need.count;
    if (bytes + margin_ < need.wanted_bytes && now < need.stands_until) return;
    need.wanted_bytes = bytes + margin_;
    need.stands_until = now + std::chrono::seconds(1);
  }

  void NoteFreed(const std::string& caller, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    for (Need* need : NeedsOf(caller)) {
      need->wanted_bytes = std::max<int64_t>(need->wanted_bytes - bytes, 0);
    }
  }

  State StateFor(const std::string& caller) {
    const std::lock_guard lock(mutex_);
    const auto [common, own] = NeedsOf(caller);
    return {common->count + own->count, std::max(common->wanted_bytes, own->wanted_bytes)};
  }

 private:
  struct Need : State {
    Time stands_until;
  };

  std::array<Need*, 2> NeedsOf(const std::string& caller) {
    return {&needs_[kEveryone], &needs_[caller]};
  }

  const int64_t margin_;
  std::mutex mutex_;  // Guards needs_.
  std::map<std::string, Need> needs_;
};

}  // namespace gemm
