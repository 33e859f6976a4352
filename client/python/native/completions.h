#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "gemm/client.h"

namespace gemm::python {

/// Jobs that have ended, for a Python thread to collect: the client's threads never take the GIL.
class Completions : public std::enable_shared_from_this<Completions> {
 public:
  struct Ended {
    int64_t token = 0;
    bool cancelled = false;
    std::optional<Error> error{};
    std::optional<Matrix> result{};
  };

  /// Queues an Ended when the job has ended and, if `fetch`, its result is here.
  void Watch(const Job& job, int64_t token, bool fetch);

  /// Blocks until there is one.
  Ended Next();

 private:
  std::mutex mutex_;  // Guards ended_.
  std::condition_variable changed_;
  std::deque<Ended> ended_;
};

}  // namespace gemm::python
