#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace gemm {

/// Runs critical sections one at a time, in order. A thread that finds another at work hands its
/// section to that one, whose caches hold the shared state. With a mutex, each of many threads
/// would have to be woken in turn and fetch that state, which takes several times as long as its
/// work.
class Combiner {
 public:
  /// Returns when `section` has run, on this thread or another, and throws what it threw.
  void Run(const std::function<void()>& section);

 private:
  struct Request;

  void Lead();

  std::mutex mutex_;
  std::deque<std::shared_ptr<Request>> queue_;  // The first is running, or about to.
};

}  // namespace gemm
