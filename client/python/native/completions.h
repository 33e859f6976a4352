#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "gemm/client.h"

namespace gemm::python {

/// Jobs that have ended, for a Python thread to collect: the client's threads never take the GIL.
/// A forked child may destroy its parent's, but must not use it.
class Completions : public std::enable_shared_from_this<Completions> {
 public:
  struct Ended {
    int64_t token = 0;
    bool cancelled = false;
    std::optional<Error> error{};
    std::optional<Matrix> result{};
  };

  /// Queues an Ended when the job has ended and, if `fetch`, its result is here. Results are
  /// fetched side by side.
  void Watch(const Job& job, int64_t token, bool fetch);

  /// Blocks until there is one.
  Ended Next();

 private:
  /// On a thread of its own. False if there are `most_fetches` already, or no room for one.
  bool StartFetch(const Job& job, int64_t token, int most_fetches);
  void Push(Ended ended);

  std::atomic<int> fetches_ = 0;
  std::mutex mutex_;  // Guards ended_.
  std::condition_variable changed_;
  std::deque<Ended> ended_;
};

}  // namespace gemm::python
