#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <utility>

#include "server/store/budget.h"

namespace gemm {

/// Bytes that a client has yet to send or to fetch, which a daemon that is stopping waits for.
/// Thread-safe.
class Delivery {
 public:
  /// Keeps `errand` until `bytes` have been fetched, Finish is called, or this is destroyed.
  void Expect(Budget::Share errand, int64_t bytes) {
    const std::lock_guard lock(mutex_);
    errand_ = std::move(errand);
    left_ = bytes;
  }

  void CountFetched(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    left_ -= std::min(left_, bytes);
    if (left_ == 0) errand_ = {};
  }

  void Finish() { CountFetched(INT64_MAX); }

 private:
  std::mutex mutex_;  // Guards all that follows.
  Budget::Share errand_;
  int64_t left_ = 0;
};

}  // namespace gemm
