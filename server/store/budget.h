#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/text.h"

namespace gemm {

/// How much of a budget one caller may have.
struct CallerLimit {
  int64_t most = INT64_MAX;
  /// No more than is still free: half for a lone caller, a third each for two, and so on. So there
  /// is room for whoever comes next, though nobody knows how many will.
  bool leaves_room = false;
  std::set<std::string> admins{};

  /// For a refusal: "; held by" and who has most of `used`. Empty unless the caller is an admin,
  /// and others have any.
  std::string Holders(const std::string& caller, const std::map<std::string, int64_t>& used,
                      std::string (*format)(int64_t)) const;
};

/// A quantity that is handed out up to a limit: bytes, or places in the queue. Thread-safe.
class Budget {
  using Account = std::shared_ptr<std::atomic<int64_t>>;

 public:
  /// A part of the budget, given back when this is destroyed. It must not outlive the budget.
  class Share {
   public:
    Share() = default;
    Share(Share&& other) noexcept
        : budget_(std::exchange(other.budget_, nullptr)),
          account_(std::move(other.account_)),
          amount_(other.amount_) {}
    Share& operator=(Share other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(account_, other.account_);
      std::swap(amount_, other.amount_);
      return *this;
    }
    ~Share() {
      if (account_) *account_ -= amount_;
      if (budget_ != nullptr) budget_->used_ -= amount_;
    }

    /// Moves `amount`, which this must have, into a share of its own.
    Share Split(int64_t amount) {
      amount_ -= amount;
      return {budget_, account_, amount};
    }

   private:
    friend class Budget;
    Share(Budget* budget, Account account, int64_t amount)
        : budget_(budget), account_(std::move(account)), amount_(amount) {}

    Budget* budget_ = nullptr;
    Account account_;
    int64_t amount_ = 0;
  };

  explicit Budget(int64_t limit, CallerLimit each = {}) : limit_(limit), each_(std::move(each)) {}

  /// All of `amount`, or nothing.
  std::optional<Share> TryTake(int64_t amount);

  /// The same, and only within that caller's limit.
  std::optional<Share> TryTake(const std::string& caller, int64_t amount);

  /// Whether it is the caller's own limit that stands in the way of `amount`.
  bool AtCallerLimit(const std::string& caller, int64_t amount) const;

  int64_t limit() const { return limit_; }
  int64_t caller_limit() const { return each_.most; }
  bool leaves_room() const { return each_.leaves_room; }
  int64_t used() const { return used_; }

  int64_t UsedBy(const std::string& caller) const;
  std::map<std::string, int64_t> UsedByEach() const;

  /// As CallerLimit's, for a budget that counts things or else bytes.
  std::string Holders(const std::string& caller, std::string (*format)(int64_t) = ToText) const {
    return each_.admins.contains(caller) ? each_.Holders(caller, UsedByEach(), format) : "";
  }

 private:
  bool Exceeds(int64_t own, int64_t amount) const;

  const int64_t limit_;
  const CallerLimit each_;
  std::atomic<int64_t> used_ = 0;
  mutable std::mutex mutex_;  // Guards all that follows, and is held while an account grows.
  std::map<std::string, Account> accounts_;
  size_t sweep_at_ = 0;
};

/// Throws kOverloaded for a budget that counts `things`, of which `caller` could not have more.
/// `remedy` is for one who has some.
[[noreturn]] void RefuseCount(const Budget& budget, const std::string& caller,
                              std::string_view things, std::string_view remedy);

}  // namespace gemm
