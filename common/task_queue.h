#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace gemm {

/// Threads that start tasks in the order of posting. Thread-safe.
class TaskQueue {
 public:
  explicit TaskQueue(int threads);
  ~TaskQueue() { Close(); }

  /// Never blocks. The task must not throw. It is dropped if the queue has been closed.
  void Post(std::function<void()> task);

  /// Runs what has been posted so far, and joins the threads.
  void Close();

 private:
  void Work();

  std::mutex mutex_;  // Guards tasks_ and closed_.
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closed_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace gemm
