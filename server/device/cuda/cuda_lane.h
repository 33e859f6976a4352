#pragma once

#include <array>
#include <chrono>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "common/os/task_queue.h"
#include "server/device/cuda/blas.h"
#include "server/device/cuda/cuda_routines.h"
#include "server/device/cuda/handles.h"
#include "server/device/cuda/plane_products.h"
#include "server/device/device.h"

namespace gemm {

/// A compute stream with its cuBLASLt handle, and a stream each for its uploads and downloads.
class CudaLane final : public Lane {
 public:
  /// `on_enqueued` tells the poller that there is one more operation to look for.
  CudaLane(const GpuInfo& gpu, const Workarounds& workarounds, bool urgent, int64_t max_pitch,
           std::function<void()> on_enqueued);

  Ticket Enqueue(Queue queue, const Operation& operation, std::span<const Ticket> after,
                 std::function<void(Completion)> done) override;

  /// Completes the operations that have ended, and returns their number. For the poller's thread.
  int Poll();

  bool HasKernel(ElementType type, bool scaled) { return blas_.HasKernel(type, scaled); }

 private:
  struct InFlight {
    uint64_t number = 0;
    bool splits = false;
    std::optional<ElementType> ranks_as;  // The type of its scores, for a RankRows.
    Event start;                          // Null if the end of the operation before it serves.
    Event end;  // Null if it could not be recorded; the stream itself is then polled.
    std::optional<Error> error;
    std::function<void(Completion)> done;
  };

  /// Far more than the steps that a lane has in flight.
  static constexpr uint64_t kFlags = 1024;

  /// What a kernel of the compute queue's operation with this number sets, if values were bad.
  int& FlagOf(uint64_t number) const { return static_cast<int*>(flags_.get())[number % kFlags]; }

  Completion RunAndWait(const RoutineStep& step);
  Event Record(cudaStream_t stream);
  void WaitFor(cudaStream_t stream, const Ticket& ticket);
  void Launch(cudaStream_t stream, const Operation& operation, uint64_t number);
  void Transfer(cudaStream_t stream, const TileCopy& copy, cudaMemcpyKind kind) const;
  bool CompleteOldest(Queue queue);

  const int ordinal_;
  const int multiprocessors_;
  const bool urgent_;
  const int64_t max_pitch_;
  const std::function<void()> on_enqueued_;
  std::array<Stream, kQueues> streams_;
  Blas blas_;
  PlaneProducts planes_;
  Owned<void*, cudaFreeHost> flags_;
  std::array<uint64_t, kQueues> issued_{};
  std::array<std::chrono::steady_clock::time_point, kQueues> end_recorded_at_{};
  std::array<Event, kQueues> latest_end_;  // Of the operations that have completed. The poller's.
  std::mutex mutex_;                       // Guards in_flight_ and spare_events_.
  std::array<std::deque<InFlight>, kQueues> in_flight_;
  std::vector<Event> spare_events_;

  // cuSOLVER waits for the GPU in the middle of its calls, so routines have a thread of their own.
  const std::unique_ptr<RoutineLibrary> routines_ = OpenCudaRoutines(streams_[kComputeQueue].get());
  TaskQueue routine_thread_{1};
};

}  // namespace gemm
