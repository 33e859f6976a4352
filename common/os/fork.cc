#include "common/os/fork.h"

#include <pthread.h>

#include <utility>

namespace gemm {

struct ForkHooks {
  static void InChild() {
    ++generation;
    for (const ForkHook* hook = first; hook != nullptr; hook = hook->next_) hook->action_();
    mutex.unlock();
  }

  // When the library is loaded, so that no fork comes between a first use and this.
  [[gnu::constructor]] static void Register() {
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, InChild);
  }

  static constinit inline std::atomic<uint64_t> generation = 0;
  static constinit inline std::mutex mutex;  // Guards the list, and is held across a fork.
  static constinit inline ForkHook* first = nullptr;
};

uint64_t ForkGeneration() { return ForkHooks::generation; }

std::unique_lock<std::mutex> LockOutForks() { return std::unique_lock(ForkHooks::mutex); }

ForkHook::ForkHook(std::function<void()> action) : action_(std::move(action)) {
  const auto lock = LockOutForks();
  next_ = std::exchange(ForkHooks::first, this);
  if (next_ != nullptr) next_->previous_ = this;
}

ForkHook::~ForkHook() {
  const auto lock = LockOutForks();
  (previous_ != nullptr ? previous_->next_ : ForkHooks::first) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

}  // namespace gemm
