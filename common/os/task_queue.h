#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace gemm {

/// Threads that start tasks in the order of posting. Thread-safe.
class TaskQueue {
 public:
  using SpinTimer = std::chrono::nanoseconds (*)();

  /// One thread at a time that finds no task looks out for one for `spin()` before it sleeps, if
  /// the process has cores to spare. Throws kSystem unless all can start.
  explicit TaskQueue(int threads, SpinTimer spin = nullptr);
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  ~TaskQueue() { Close(); }

  /// Throws kSystem. For one thread at a time, and never beside Close.
  void AddThread();

  /// Never blocks. The task must not throw. It is dropped if the queue has been closed.
  void Post(std::function<void()> task);

  /// A function that posts `task`, and may outlive this queue.
  std::function<void()> Posting(std::function<void()> task) const;

  /// Runs what has been posted so far, and joins the threads. A task may close or destroy its own
  /// queue; its thread is then left to end by itself.
  void Close();

 private:
  struct Shared;

  const std::shared_ptr<Shared> shared_;
  std::vector<std::jthread> threads_;
};

}  // namespace gemm
