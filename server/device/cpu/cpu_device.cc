#include "server/device/cpu/cpu_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "common/os/parallel.h"
#include "common/os/task_queue.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/cpu/cpu_routines.h"
#include "server/device/routines.h"
#include "server/device/usable_memory.h"

namespace gemm {
namespace {

// Large blocks are mapped. malloc would keep freed ones in each thread's arena, and the daemon
// would grow far past its budget.
class HostAllocator final : public Allocator {
 public:
  std::byte* Allocate(int64_t bytes) override {
    const auto size = static_cast<size_t>(RoundUp(bytes, kAlignment));
    void* memory = bytes < kLeastMapped ? std::aligned_alloc(kAlignment, size)
                                        : mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == nullptr || memory == MAP_FAILED) {
      Fail(ErrorCode::kOverloaded, "cannot allocate ", FormatSize(bytes));
    }
    return static_cast<std::byte*>(memory);
  }

  void Free(std::byte* memory, int64_t bytes) noexcept override {
    if (bytes < kLeastMapped) {
      std::free(memory);
    } else {
      munmap(memory, static_cast<size_t>(bytes));
    }
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr int64_t kLeastMapped = INT64_MAX;  // It checks only the bounds of heap blocks.
#else
  static constexpr int64_t kLeastMapped = 256 * kKiB;
#endif
};

// Which of a lane's operations are over. Thread-safe.
class LaneProgress {
 public:
  void WaitFor(const std::vector<Ticket>& tickets) {
    std::unique_lock lock(mutex_);
    for (const Ticket& ticket : tickets) {
      progressed_.wait(lock, [&] { return finished_[ticket.queue] >= ticket.number; });
    }
  }

  void Finish(const Ticket& ticket) {
    const std::lock_guard lock(mutex_);
    uint64_t& all_up_to = finished_[ticket.queue];
    std::set<uint64_t>& later = finished_early_[ticket.queue];
    later.insert(ticket.number);
    while (later.erase(all_up_to + 1) > 0) ++all_up_to;
    progressed_.notify_all();
  }

 private:
  std::mutex mutex_;  // Guards all that follows.
  std::condition_variable progressed_;
  std::array<uint64_t, kQueues> finished_{};
  std::array<std::set<uint64_t>, kQueues> finished_early_;
};

// One thread for each queue, as a GPU has one engine for each. But one core is too slow for large
// copies, so those run side by side on the copy threads.
class CpuLane final : public Lane {
 public:
  Ticket Enqueue(Queue queue, const Operation& operation, std::span<const Ticket> after,
                 std::function<void(Completion)> done) override {
    const Ticket ticket{queue, ++issued_[queue]};
    auto run = [progress = progress_, ticket, operation, done = std::move(done)]() mutable {
      Completion completion = Run(operation);
      progress->Finish(ticket);
      std::exchange(done, nullptr)(std::move(completion));
    };
    threads_[queue].Post([this, after = std::vector(after.begin(), after.end()),
                          run = std::move(run),
                          apart = queue != kComputeQueue && IsLargeCopy(operation)]() mutable {
      progress_->WaitFor(after);
      apart ? PostCopy(std::move(run)) : run();
    });
    return ticket;
  }

 private:
  static bool IsLargeCopy(const Operation& operation) {
    const auto* const upload = std::get_if<Upload>(&operation);
    const auto* const download = std::get_if<Download>(&operation);
    if (upload == nullptr && download == nullptr) return false;
    return (upload != nullptr ? upload->to : download->to).bytes() > kSmallCopyBytes;
  }

  static Completion Run(const Operation& operation) {
    const auto start = std::chrono::steady_clock::now();
    Completion completion;
    try {
      completion = RunOnCpu(operation);
    } catch (const std::exception&) {
      completion.error = CurrentError();
    }
    completion.busy = std::chrono::steady_clock::now() - start;
    return completion;
  }

  std::array<uint64_t, kQueues> issued_{};
  const std::shared_ptr<LaneProgress> progress_ = std::make_shared<LaneProgress>();
  std::array<TaskQueue, kQueues> threads_{TaskQueue(1), TaskQueue(1), TaskQueue(1)};
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int lanes, const DeviceTraits& traits)
      : traits_(traits), lanes_(static_cast<size_t>(lanes)) {}

  std::string name() const override { return CpuName(); }
  const DeviceTraits& traits() const override { return traits_; }
  int lane_count() const override { return static_cast<int>(lanes_.size()); }
  Lane& lane(int index) override { return lanes_.at(static_cast<size_t>(index)); }
  Lane& urgent_lane() override { return urgent_lane_; }
  Allocator& device_allocator() override { return allocator_; }
  Allocator& host_allocator() override { return allocator_; }
  void Pin(std::span<std::byte> /*memory*/) override {}
  void Unpin(std::span<std::byte> /*memory*/) noexcept override {}
  int64_t WorkspaceBytes(const RoutineProblem& problem) override {
    return WorkspaceFor(problem, CpuRoutines());
  }
  std::optional<Error> Fault() override { return std::nullopt; }
  int64_t DefaultBudget() override { return std::min(2 * kGiB, UsableMemory() / 8); }

 private:
  DeviceTraits traits_;
  HostAllocator allocator_;
  std::vector<CpuLane> lanes_;
  CpuLane urgent_lane_;
};

}  // namespace

DeviceTraits CpuTraits() {
  DeviceTraits traits;
  traits.shares_host_memory = true;
  traits.steps_in_flight = 3;  // They all go to one queue.
  traits.local_speedup = 4;
  // OpenBLAS packs its operands anew in each call: all of them twice if D is cut in four, but no
  // more than in one call if k is cut.
  traits.least_slab = 512;
  for (const ElementType type : kElementTypes) {
    // Steps are tens of milliseconds here.
    const int64_t work_per_core =
        (int64_t{1} << (IsInteger(type) ? 26 : 30)) / (IsComplex(type) ? 4 : 1);
    traits.kernel(type) = {.operand_type = SumType(type), .step_work = work_per_core * CpuCores()};
  }
  return traits;
}

std::unique_ptr<Device> OpenCpuDevice(int lanes, const DeviceTraits& traits) {
  return std::make_unique<CpuDevice>(lanes, traits);
}

}  // namespace gemm
