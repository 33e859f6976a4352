// A library that CUDA loads into a process if CUDA_INJECTION64_PATH names it. It tells how long the
// GPU has run that process's kernels and copies, by the GPU's own timestamps. CUDA's events would
// count the host's launch as well, which takes longer than a small kernel does.
#include "bench/measure/kernel_clock.h"

#include <cupti.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace gemm::bench {
namespace {

constexpr size_t kBufferBytes = 1 << 20;

struct Spans {
  std::mutex mutex;  // Guards all.
  std::vector<std::pair<uint64_t, uint64_t>> all;
};

Spans& TheSpans() {
  static auto* const spans = new Spans;
  return *spans;
}

void GiveBuffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *size = kBufferBytes;
  *most_records = 0;
}

template <class Record>
void Add(const CUpti_Activity* activity) {
  const auto* record = reinterpret_cast<const Record*>(activity);
  TheSpans().all.emplace_back(uint64_t{record->start}, uint64_t{record->end});
}

void TakeBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/,
                size_t filled) {
  const std::lock_guard lock(TheSpans().mutex);
  CUpti_Activity* activity = nullptr;
  while (cuptiActivityGetNextRecord(buffer, filled, &activity) == CUPTI_SUCCESS) {
    if (activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
      Add<CUpti_ActivityKernel9>(activity);
    if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) Add<CUpti_ActivityMemset4>(activity);
    if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY) Add<CUpti_ActivityMemcpy4>(activity);
  }
  std::free(buffer);
}

// Since the last call, counting overlaps once. -1 if a kernel has not ended.
int64_t BusyNanoseconds() {
  if (cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != CUPTI_SUCCESS) return -1;
  const std::lock_guard lock(TheSpans().mutex);
  auto spans = std::exchange(TheSpans().all, {});
  std::ranges::sort(spans);
  uint64_t busy = 0;
  uint64_t counted_until = 0;
  for (const auto& [start, end] : spans) {
    if (start == 0 || end < start) return -1;
    busy += std::max(end, counted_until) - std::max(start, counted_until);
    counted_until = std::max(end, counted_until);
  }
  return static_cast<int64_t>(busy);
}

void Serve(const Descriptor& listener) {
  while (true) {
    const Descriptor asker(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!asker && errno != EINTR) return;
    if (!asker) continue;
    const int64_t answer = BusyNanoseconds();
    send(asker.get(), &answer, sizeof answer, MSG_NOSIGNAL);
  }
}

}  // namespace
}  // namespace gemm::bench

extern "C" int InitializeInjection() {
  using namespace gemm::bench;
  gemm::Descriptor listener = gemm::ListenAt(KernelClockPath(getpid()), SOCK_SEQPACKET);
  if (!listener || cuptiActivityRegisterCallbacks(GiveBuffer, TakeBuffer) != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET) != CUPTI_SUCCESS) {
    std::fputs("the kernel clock cannot start\n", stderr);
    return 0;
  }
  std::thread(Serve, std::move(listener)).detach();
  return 1;
}
