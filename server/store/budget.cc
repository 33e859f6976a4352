#include "server/store/budget.h"

#include "common/base/text.h"

namespace gemm {

std::optional<Budget::Share> Budget::TryTake(int64_t amount) {
  int64_t used = used_;
  while (amount <= limit_ - used) {
    if (used_.compare_exchange_weak(used, used + amount)) return Share(this, nullptr, amount);
  }
  return std::nullopt;
}

std::optional<Budget::Share> Budget::TryTake(const std::string& caller, int64_t amount) {
  if (each_.most >= limit_ && !each_.leaves_room) return TryTake(amount);
  const std::lock_guard lock(mutex_);
  if (accounts_.size() > sweep_at_) {  // Callers that have gone do not pile up.
    std::erase_if(accounts_, [](const auto& entry) { return entry.second.use_count() == 1; });
    sweep_at_ = (2 * accounts_.size()) + 16;
  }
  Account& account = accounts_[caller];
  if (!account) account = std::make_shared<Account::element_type>(0);
  std::optional<Share> share = Exceeds(*account, amount) ? std::nullopt : TryTake(amount);
  if (share) {
    *account += amount;
    share->account_ = account;
  }
  return share;
}

bool Budget::AtCallerLimit(const std::string& caller, int64_t amount) const {
  const int64_t own = UsedBy(caller);
  return own > 0 && Exceeds(own, amount);
}

int64_t Budget::UsedBy(const std::string& caller) const {
  const std::lock_guard lock(mutex_);
  const auto found = accounts_.find(caller);
  return found != accounts_.end() ? found->second->load() : 0;
}

bool Budget::Exceeds(int64_t own, int64_t amount) const {
  return amount > each_.most - own ||
         (each_.leaves_room && amount > 0 && own + amount > limit_ - used_);
}

void RefuseCount(const Budget& budget, const std::string& caller, std::string_view things,
                 std::string_view remedy) {
  if (const int64_t own = budget.UsedBy(caller); own > 0) {
    Fail(ErrorCode::kOverloaded, "you have ", own, " ", things, ", and the rest of the daemon's ",
         budget.limit(), " is for other callers; ", remedy);
  }
  Fail(ErrorCode::kOverloaded, "the daemon has ", budget.used(), " ", things, ", and its limit is ",
       budget.limit(), "; ", remedy);
}

}  // namespace gemm
