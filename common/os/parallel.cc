#include "common/os/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "common/base/arithmetic.h"
#include "common/os/task_queue.h"

namespace gemm {
namespace {

// More do not get more out of the memory.
constexpr int kMostThreads = 16;

// Null if they cannot start. Never destroyed: a forked child has none of its threads to join.
TaskQueue* StartCopyThreads(int count) {
  try {
    return new TaskQueue(count);
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace

int UsableCores() {
  static const int kCores = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  }();
  return kCores;
}

void InParallel(int64_t total, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  const int most_helpers = std::min(UsableCores(), kMostThreads) - 1;
  const int64_t parts = CeilDiv(total, grain);
  if (parts == 1) body(0, total);
  if (parts <= 1) return;

  struct Progress {
    std::atomic<int64_t> begun = 0;
    std::atomic<int64_t> done = 0;
  };
  // A helper that comes late finds no part, and so never touches `body`.
  const auto progress = std::make_shared<Progress>();
  const auto work = [=, &body] {
    for (int64_t part = progress->begun++; part < parts; part = progress->begun++) {
      body(part * grain, std::min(grain, total - (part * grain)));
      if (++progress->done == parts) progress->done.notify_one();
    }
  };
  static TaskQueue* const helpers = StartCopyThreads(most_helpers);
  const int64_t wanted = helpers != nullptr ? std::min<int64_t>(parts - 1, most_helpers) : 0;
  for (int64_t i = 0; i < wanted; ++i) helpers->Post(work);
  work();
  for (int64_t done = progress->done; done < parts; done = progress->done) {
    progress->done.wait(done);
  }
}

}  // namespace gemm
