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

Receipt FailedReceipt(const Error& failure) {
  auto receipt = std::make_shared<Settlement>();
  receipt->Settle(failure);
  return receipt;
}

void WhenAllSettled(const Receipts& receipts,
                    std::function<void(const std::optional<Error>&)> settled) {
  struct Count {
    void Add(const std::optional<Error>& outcome) {
      std::unique_lock lock(mutex);
      if (!failure) failure = outcome;
      if (--left > 0) return;
      lock.unlock();
      std::exchange(done, nullptr)(failure);
    }

    size_t left = 0;
    std::function<void(const std::optional<Error>&)> done;
    std::optional<Error> failure;
    std::mutex mutex;
  };
  const auto count = std::make_shared<Count>();
  count->left = receipts.size() + 1;
  count->done = std::move(settled);
  for (const Receipt& receipt : receipts) {
    if (!receipt) {
      count->Add(std::nullopt);
      continue;
    }
    receipt->WhenSettled([count, &same = *receipt] {
      const bool failed = same.state() == Settlement::State::kFailed;
      count->Add(failed ? std::optional(same.failure()) : std::nullopt);
    });
  }
  count->Add(std::nullopt);
}

}  // namespace gemm
