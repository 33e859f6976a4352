#include "common/os/task_queue.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "common/os/process_limits.h"
#include "common/os/spin.h"

namespace gemm {

struct TaskQueue::Shared {
  SpinTimer spin = nullptr;

  std::mutex mutex;  // Guards all but has_tasks.
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  bool closed = false;
  bool spinning = false;
  int sleeping = 0;
  bool waking = false;
  std::atomic<bool> has_tasks = false;  // For the thread that spins.

  void Post(std::function<void()> task) {
    std::unique_lock lock(mutex);
    if (closed) return;
    tasks.push_back(std::move(task));
    has_tasks = true;
    UnlockAndWake(lock);
  }

  void Work() {
    while (true) {
      std::unique_lock lock(mutex);
      if (spin != nullptr && tasks.empty() && !closed && !spinning) Spin(spin(), lock);
      while (!closed && tasks.empty()) {
        ++sleeping;
        changed.wait(lock);
        --sleeping;
        waking = false;
      }
      if (tasks.empty()) return;
      const std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      has_tasks = !tasks.empty();
      UnlockAndWake(lock);
      task();
    }
  }

  // One thread is woken at a time, and wakes the next. So a burst costs its poster one system call.
  void UnlockAndWake(std::unique_lock<std::mutex>& lock) {
    const bool wakes = !tasks.empty() && sleeping > 0 && !spinning && !waking;
    waking = waking || wakes;
    lock.unlock();
    if (wakes) changed.notify_one();
  }

  void Spin(std::chrono::nanoseconds time, std::unique_lock<std::mutex>& lock) {
    spinning = true;
    lock.unlock();
    if (!SpinUntil(time, [&] { return has_tasks && lock.try_lock(); })) lock.lock();
    spinning = false;
  }
};

TaskQueue::TaskQueue(int threads, SpinTimer spin) : shared_(std::make_shared<Shared>()) {
  if (spin != nullptr && AffordableSpin(spin()).count() > 0) shared_->spin = spin;
  threads_.reserve(threads);
  try {
    for (int i = 0; i < threads; ++i) AddThread();
  } catch (const std::exception&) {
    Close();
    throw;
  }
}

void TaskQueue::AddThread() {
  threads_.push_back(StartThread([shared = shared_] { shared->Work(); }));
}

// The task may be what lets the owner destroy this queue.
void TaskQueue::Post(std::function<void()> task) {
  std::shared_ptr(shared_)->Post(std::move(task));
}

std::function<void()> TaskQueue::Posting(std::function<void()> task) const {
  return [shared = shared_, task = std::move(task)] { shared->Post(task); };
}

void TaskQueue::Close() {
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->closed = true;
  }
  shared_->changed.notify_all();
  for (std::jthread& thread : threads_) {
    if (thread.get_id() == std::this_thread::get_id()) {
      thread.detach();
    } else {
      thread.join();
    }
  }
  threads_.clear();
}

}  // namespace gemm
