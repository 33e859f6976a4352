#include "server/store/settlement.h"

#include <utility>

namespace gemm {

Settlement::State Settlement::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

Error Settlement::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_.value();
}

void Settlement::Settle(const std::optional<Error>& failure) {
  std::unique_lock lock(mutex_);
  state_ = failure ? State::kFailed : State::kReady;
  failure_ = failure;
  const auto waiting = std::exchange(waiting_, {});
  lock.unlock();
  for (const auto& settled : waiting) settled();
}

void Settlement::WhenSettled(std::function<void()> settled) {
  {
    const std::lock_guard lock(mutex_);
    if (state_ == State::kPending) {
      waiting_.push_back(std::move(settled));
      return;
    }
  }
  settled();
}

}  // namespace gemm
