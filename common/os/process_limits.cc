#include "common/os/process_limits.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <string>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/base/text.h"

namespace gemm {
namespace {

// malloc reserves this much for a new thread, unless all share one arena.
constexpr int64_t kArenaBytes = 64 * kMiB;
constinit bool has_one_arena = false;

std::optional<int64_t> SoftLimit(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) return std::nullopt;
  return static_cast<int64_t>(limit.rlim_cur);
}

int64_t DefaultStackBytes() {
  pthread_attr_t attributes;
  size_t bytes = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return static_cast<int64_t>(bytes);
}

}  // namespace

std::optional<int64_t> AddressSpaceLimit() {
  const std::optional<int64_t> all = SoftLimit(RLIMIT_AS);
  const std::optional<int64_t> data = SoftLimit(RLIMIT_DATA);
  return all && (!data || *all < *data) ? all : data;
}

int64_t AddressSpaceLeft() {
  if (!AddressSpaceLimit()) return INT64_MAX;
  int64_t all = 0;
  int64_t data = 0;
  int64_t other = 0;
  std::ifstream("/proc/self/statm") >> all >> other >> other >> other >> other >> data;
  const auto left = [](int resource, int64_t pages) {
    const std::optional<int64_t> limit = SoftLimit(resource);
    return limit ? std::max<int64_t>(*limit - (pages * sysconf(_SC_PAGE_SIZE)), 0) : INT64_MAX;
  };
  return std::min(left(RLIMIT_AS, all), left(RLIMIT_DATA, data));
}

int AffordableThreads(int wanted) {
  const int64_t each = DefaultStackBytes() + (has_one_arena ? 0 : kArenaBytes);
  return static_cast<int>(std::min<int64_t>(wanted, AddressSpaceLeft() / 4 / each));
}

void EconomizeAddressSpace() {
  if (!AddressSpaceLimit()) return;
  has_one_arena = mallopt(M_ARENA_MAX, 1) == 1;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 2 * kMiB);  // As under `ulimit -s unlimited`.
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

void FailToStartThread(const std::system_error& cause) {
  std::string limits;
  if (const std::optional<int64_t> space = AddressSpaceLimit()) {
    limits = Cat("each takes a stack of ", FormatSize(DefaultStackBytes()), " (ulimit -s) out of ",
                 FormatSize(*space), " of address space (ulimit ",
                 space == SoftLimit(RLIMIT_AS) ? "-v" : "-d", "), and ");
  }
  const std::optional<int64_t> processes = SoftLimit(RLIMIT_NPROC);
  Fail(ErrorCode::kSystem, "cannot start a thread (", cause.code().message(), "): ", limits,
       "their number is limited by ulimit -u (", processes ? Cat(*processes) : "unlimited",
       ") and by the cgroup's pids.max");
}

void CheckRoomForThreads(int count) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.push_back(StartThread([&](const std::stop_token& stop) {
      std::unique_lock lock(mutex);
      never.wait(lock, stop, [] { return false; });
    }));
  }
}

}  // namespace gemm
