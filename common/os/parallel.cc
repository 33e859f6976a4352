#include "common/os/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>

#include "common/base/arithmetic.h"
#include "common/os/fork.h"
#include "common/os/process_limits.h"
#include "common/os/task_queue.h"

namespace gemm {
namespace {

// More do not get more out of the memory.
constexpr int kMostThreads = 12;

// About the time from one piece of a transfer to the next.
std::chrono::nanoseconds TimeBetweenPieces() { return std::chrono::microseconds(100); }

// The other cores are for those who wait for the copies: a daemon's threads, and a socket's.
int HelperCount() { return AffordableThreads(std::min(UsableCores() * 3 / 4, kMostThreads)); }

void IfThreadsStart(const std::function<void()>& start) {
  try {
    start();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others do the work.
  }
}

struct CopyThreads {
  CopyThreads() {
    if (count > 0) IfThreadsStart([this] { queue.emplace(1, TimeBetweenPieces); });
  }
  const int count = HelperCount();
  std::optional<TaskQueue> queue;
  std::atomic<bool> growing = false;
};

// Null if none can start. The first starts the others, which takes milliseconds.
CopyThreads* Helpers() {
  auto& threads = ProcessWide<CopyThreads>();
  if (!threads.queue) return nullptr;
  if (!threads.growing.exchange(true)) {
    threads.queue->Post([&queue = *threads.queue, count = threads.count] {
      IfThreadsStart([&] {
        for (int i = 1; i < count; ++i) queue.AddThread();
      });
    });
  }
  return &threads;
}

}  // namespace

int UsableCores() {
  static constinit std::atomic<int> cores = 0;
  if (cores == 0) {
    cpu_set_t allowed;
    cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  }
  return cores;
}

void PostCopy(std::function<void()> task) {
  if (CopyThreads* const helpers = Helpers()) {
    helpers->queue.value().Post(std::move(task));
  } else {
    task();
  }
}

void InParallel(int64_t total, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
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
  CopyThreads* const helpers = Helpers();
  const int64_t wanted = helpers != nullptr ? std::min<int64_t>(parts - 1, helpers->count) : 0;
  for (int64_t i = 0; i < wanted; ++i) helpers->queue.value().Post(work);
  work();
  for (int64_t done = progress->done; done < parts; done = progress->done) {
    progress->done.wait(done);
  }
}

}  // namespace gemm
