#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gemm/error.h"

namespace gemm {

/// Something that is pending, and then for good either ready or failed. Thread-safe.
class Settlement {
 public:
  enum class State { kPending, kReady, kFailed };

  State state() const;

  /// The cause. The state must be kFailed.
  Error failure() const;

  /// Makes it ready, or failed with `failure`, and calls those who wait. Call it once.
  void Settle(const std::optional<Error>& failure = std::nullopt);

  /// Calls `settled`, now or on the thread that settles this. It must not block.
  void WhenSettled(std::function<void()> settled);

 private:
  mutable std::mutex mutex_;  // Guards all that follows.
  State state_ = State::kPending;
  std::optional<Error> failure_;
  std::vector<std::function<void()>> waiting_;
};

/// Stands for work that has begun.
using Receipt = std::shared_ptr<Settlement>;
using Receipts = std::vector<Receipt>;

Receipt FailedReceipt(const Error& failure);

/// Calls `settled` with the first of their failures, as WhenSettled does. Null ones are ready.
void WhenAllSettled(const Receipts& receipts,
                    std::function<void(const std::optional<Error>&)> settled);

}  // namespace gemm
