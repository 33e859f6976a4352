#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

namespace gemm {

/// A quantity that is handed out up to a limit: bytes, or places in the queue. Thread-safe.
class Budget {
 public:
  /// A part of the budget, given back when this is destroyed. It must not outlive the budget.
  class Share {
   public:
    Share() = default;
    Share(Share&& other) noexcept
        : budget_(std::exchange(other.budget_, nullptr)), amount_(other.amount_) {}
    Share& operator=(Share other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(amount_, other.amount_);
      return *this;
    }
    ~Share() {
      if (budget_ != nullptr) budget_->used_ -= amount_;
    }

    /// Moves `amount`, which this must have, into a share of its own.
    Share Split(int64_t amount) {
      amount_ -= amount;
      return {budget_, amount};
    }

   private:
    friend class Budget;
    Share(Budget* budget, int64_t amount) : budget_(budget), amount_(amount) {}

    Budget* budget_ = nullptr;
    int64_t amount_ = 0;
  };

  explicit Budget(int64_t limit) : limit_(limit) {}

  /// All of `amount`, or nothing.
  std::optional<Share> TryTake(int64_t amount) {
    int64_t used = used_;
    while (amount <= limit_ - used) {
      if (used_.compare_exchange_weak(used, used + amount)) return Share(this, amount);
    }
    return std::nullopt;
  }

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace gemm
