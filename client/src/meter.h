#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "client/src/retry.h"

namespace gemm {

/// How far a client's latest stream of chunks has come, for a progress bar. Thread-safe.
class Meter {
 public:
  struct Reading {
    Retry::Direction direction = Retry::kUpload;
    int64_t done = 0;
    int64_t total = 0;
  };

  void Set(const Reading& reading) {
    const std::lock_guard lock(mutex_);
    reading_ = reading;
  }

  /// Nothing unless a transfer is under way.
  std::optional<Reading> Read() const {
    const std::lock_guard lock(mutex_);
    return reading_.done < reading_.total ? std::optional(reading_) : std::nullopt;
  }

 private:
  mutable std::mutex mutex_;  // Guards reading_.
  Reading reading_;
};

}  // namespace gemm
