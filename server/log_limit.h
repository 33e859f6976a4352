#pragma once

#include <spdlog/spdlog.h>

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <utility>

namespace gemm {

/// Keeps a kind of line that clients can cause from filling the disk. Thread-safe.
class LogLimit {
 public:
  static constexpr int kLinesPerSecond = 100;

  /// `subject` is borrowed.
  explicit LogLimit(std::string_view subject) : subject_(subject) {}

  /// Whether to log one more. A log at the level debug gets them all.
  bool Allows(spdlog::level::level_enum level,
              std::chrono::steady_clock::time_point now = std::chrono::steady_clock::now()) {
    if (!spdlog::should_log(level)) return false;
    if (spdlog::should_log(spdlog::level::debug)) return true;
    const std::lock_guard lock(mutex_);
    if (now >= second_ends_) {
      second_ends_ = now + std::chrono::seconds(1);
      if (const int64_t excess = std::exchange(lines_, 0) - kLinesPerSecond; excess > 0) {
        spdlog::warn("{} more lines about {} were left out", excess, subject_);
      }
    }
    return ++lines_ <= kLinesPerSecond;
  }

 private:
  const std::string_view subject_;
  std::mutex mutex_;  // Guards all that follows.
  std::chrono::steady_clock::time_point second_ends_;
  int64_t lines_ = 0;
};

}  // namespace gemm
