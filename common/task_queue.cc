#include "common/task_queue.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

namespace gemm {

struct TaskQueue::Shared {
  std::mutex mutex;  // Guards tasks and closed.
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  bool closed = false;

  void Work() {
    while (true) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [this] { return closed || !tasks.empty(); });
      if (tasks.empty()) return;
      const std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      task();
    }
  }
};

TaskQueue::TaskQueue(int threads) : shared_(std::make_shared<Shared>()) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([shared = shared_] { shared->Work(); });
}

void TaskQueue::Post(std::function<void()> task) {
  // The task may be what lets the owner destroy this queue.
  const std::shared_ptr<Shared> shared = shared_;
  {
    const std::lock_guard lock(shared->mutex);
    if (shared->closed) return;
    shared->tasks.push_back(std::move(task));
  }
  shared->changed.notify_one();
}

void TaskQueue::Close() {
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->closed = true;
  }
  shared_->changed.notify_all();
  for (std::thread& thread : threads_) {
    if (thread.get_id() == std::this_thread::get_id()) {
      thread.detach();
    } else {
      thread.join();
    }
  }
  threads_.clear();
}

}  // namespace gemm
