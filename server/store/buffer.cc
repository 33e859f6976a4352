#include "server/store/buffer.h"

#include <utility>

namespace gemm {

Buffer::State Buffer::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

Error Buffer::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_.value();
}

void Buffer::Settle(const std::optional<Error>& failure) {
  std::unique_lock lock(mutex_);
  state_ = failure ? State::kFailed : State::kReady;
  failure_ = failure;
  const auto waiting = std::exchange(waiting_, {});
  lock.unlock();
  for (const auto& settled : waiting) settled();
}

void Buffer::WhenSettled(std::function<void()> settled) {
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
