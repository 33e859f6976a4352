#include "common/os/combiner.h"

#include <atomic>
#include <exception>
#include <utility>

#include "common/os/spin.h"

namespace gemm {

struct Combiner::Request {
  enum State { kWaits, kLeads, kDone };

  void Tell(State news) {
    state = news;
    state.notify_one();
  }

  const std::function<void()>* section = nullptr;
  std::exception_ptr error;
  std::atomic<State> state = kWaits;
};

void Combiner::Run(const std::function<void()>& section) {
  constexpr std::chrono::microseconds kPatience(100);
  const auto own = std::make_shared<Request>();
  own->section = &section;
  {
    const std::lock_guard lock(mutex_);
    if (queue_.empty()) own->state = Request::kLeads;
    queue_.push_back(own);
  }
  SpinUntil(AffordableSpin(kPatience), [&] { return own->state != Request::kWaits; });
  own->state.wait(Request::kWaits);
  if (own->state == Request::kLeads) Lead();
  if (own->error) std::rethrow_exception(std::exchange(own->error, nullptr));
}

// It begins with this thread's own section, and serves only so many that its caller is not kept.
void Combiner::Lead() {
  constexpr int kMostSections = 16;
  const auto first = [this] { return queue_.empty() ? nullptr : queue_.front(); };
  std::unique_lock lock(mutex_);
  std::shared_ptr<Request> next = first();
  lock.unlock();
  for (int served = 0; next && served < kMostSections; ++served) {
    try {
      (*next->section)();
    } catch (...) {
      next->error = std::current_exception();
    }
    lock.lock();
    queue_.pop_front();
    const std::shared_ptr<Request> done = std::exchange(next, first());
    lock.unlock();
    done->Tell(Request::kDone);
  }
  if (next) next->Tell(Request::kLeads);
}

}  // namespace gemm
