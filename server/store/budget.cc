#include "server/store/budget.h"

#include <algorithm>
#include <vector>

namespace gemm {

std::string CallerLimit::Holders(const std::string& caller,
                                 const std::map<std::string, int64_t>& used,
                                 std::string (*format)(int64_t)) const {
  constexpr size_t kMostNamed = 3;
  if (!admins.contains(caller) || used.size() == used.count(caller)) return "";
  std::vector<std::pair<std::string, int64_t>> holders(used.begin(), used.end());
  std::ranges::sort(holders, {}, [](const auto& one) { return std::pair(-one.second, one.first); });
  std::string text;
  for (size_t i = 0; i < std::min(holders.size(), kMostNamed); ++i) {
    text += Cat(i == 0 ? "; held by " : ", ", Quote(holders[i].first), " (",
                format(holders[i].second), ")");
  }
  return holders.size() > kMostNamed ? Cat(text, " and ", holders.size() - kMostNamed, " more")
                                     : text;
}

std::optional<Budget::Share> Budget::TryTake(int64_t amount) {
  int64_t used = used_;
  while (amount <= limit_ - used) {
    if (used_.compare_exchange_weak(used, used + amount)) return Share(this, nullptr, amount);
  }
  return std::nullopt;
}

std::optional<Budget::Share> Budget::TryTake(const std::string& caller, int64_t amount) {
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

std::map<std::string, int64_t> Budget::UsedByEach() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, int64_t> used;
  for (const auto& [caller, account] : accounts_) {
    if (const int64_t amount = *account; amount > 0) used.emplace(caller, amount);
  }
  return used;
}

bool Budget::Exceeds(int64_t own, int64_t amount) const {
  return (each_.most < limit_ && amount > each_.most - own) ||
         (each_.leaves_room && amount > 0 && own + amount > limit_ - used_);
}

void RefuseCount(const Budget& budget, const std::string& caller, std::string_view things,
                 std::string_view remedy) {
  const int64_t own = budget.UsedBy(caller);
  const std::string rest = Cat(budget.Holders(caller), own > 0 ? Cat("; ", remedy) : "");
  if (own > 0 && budget.used() < budget.limit() && budget.leaves_room()) {
    Fail(ErrorCode::kOverloaded, "you have ", own, " ", things, ", and the rest of the daemon's ",
         budget.limit(), " is for other callers", rest);
  }
  Fail(ErrorCode::kOverloaded, "the daemon has ", budget.used(), " ", things, ", and its limit is ",
       budget.limit(), rest);
}

}  // namespace gemm
