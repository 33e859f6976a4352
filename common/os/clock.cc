#include "common/os/clock.h"

#include "common/os/process_limits.h"

namespace gemm {

Clock::Alarm::~Alarm() {
  if (clock_ == nullptr) return;
  const std::lock_guard lock(clock_->mutex_);
  clock_->alarms_.erase(key_);
}

Clock::Alarm Clock::After(Duration delay, std::function<void()> ring) {
  const std::lock_guard lock(mutex_);
  const Key key{Now() + Bounded(delay), ++last_number_};
  alarms_.emplace(key, std::move(ring));
  if (key.first < wakes_at_) changed_.notify_all();
  return {this, key};
}

void Clock::Close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
  changed_.wait(lock, [this] { return ringing_ == 0; });
}

void Clock::RingDue() {
  std::unique_lock lock(mutex_);
  ++ringing_;
  while (!closed_ && !alarms_.empty() && alarms_.begin()->first.first <= Now()) {
    const auto due = alarms_.extract(alarms_.begin());
    lock.unlock();
    due.mapped()();
    lock.lock();
  }
  --ringing_;
  changed_.notify_all();
}

bool Clock::Sleep() {
  std::unique_lock lock(mutex_);
  if (closed_) return false;
  wakes_at_ = alarms_.empty() ? Now() + Bounded(Duration::max()) : alarms_.begin()->first.first;
  changed_.wait_until(lock, Time(wakes_at_));
  return true;
}

SteadyClock::SteadyClock() {
  thread_ = StartThread([this] {
    while (Sleep()) RingDue();
  });
}

}  // namespace gemm
