// The narrow, asynchronous interface that hides CUDA and the CPU from the rest of the daemon.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "gemm/error.h"
#include "server/device/operation.h"
#include "server/device/traits.h"

namespace gemm {

/// A source of raw memory. Thread-safe; both calls may be slow, so use it through a Pool.
class Allocator {
 public:
  static constexpr int64_t kAlignment = 256;

  virtual ~Allocator() = default;

  /// Throws kOverloaded when there is no memory left.
  virtual std::byte* Allocate(int64_t bytes) = 0;

  /// `bytes` is what Allocate was given.
  virtual void Free(std::byte* memory, int64_t bytes) noexcept = 0;
};

/// A lane's queues. Each begins its operations in order, and the three overlap. Copies on the
/// upload or the download queue may overlap each other too. A ticket is over when all up to it are.
enum Queue : size_t { kUploadQueue, kComputeQueue, kDownloadQueue };
inline constexpr size_t kQueues = 3;

/// Names an operation that was given to a lane.
struct Ticket {
  Queue queue = kComputeQueue;
  uint64_t number = 0;
  /// It could not be begun, and will complete with the cause. What was to read its output must not
  /// be queued, since that memory still holds what an earlier job left.
  bool refused = false;
};

struct Completion {
  std::optional<Error> error;
  std::chrono::nanoseconds busy{};
  /// A SplitPlanes was not exact. The lane's later products of planes may then be wrong, until it
  /// has nothing in flight, and later splits may not say so.
  bool unsplittable = false;
  int64_t info = 0;  ///< LAPACK's, for a routine.
};

class Lane {
 public:
  virtual ~Lane() = default;

  /// Queues `operation` to run once the operations in `after` are over, and returns at once.
  ///
  /// `done` is called exactly once, on a thread of the device's, when the operation no longer
  /// touches its memory, even if it failed. It must not block. One thread at a time may call this.
  virtual Ticket Enqueue(Queue queue, const Operation& operation, std::span<const Ticket> after,
                         std::function<void(Completion)> done) = 0;
};

/// Destroy a device only after its operations have completed and its memory has been freed.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  virtual const DeviceTraits& traits() const = 0;

  virtual int lane_count() const = 0;
  virtual Lane& lane(int index) = 0;

  /// One more lane, whose operations go first where the device can arrange that.
  virtual Lane& urgent_lane() = 0;

  virtual Allocator& device_allocator() = 0;

  /// Host memory that every device of this kind can copy from and to asynchronously.
  virtual Allocator& host_allocator() = 0;

  /// Makes mapped host memory fit for the same, until Unpin. Thread-safe, and may be slow. Throws
  /// if the system refuses.
  virtual void Pin(std::span<std::byte> memory) = 0;
  virtual void Unpin(std::span<std::byte> memory) noexcept = 0;

  /// The size of a RoutineStep's workspace. Thread-safe, and slow if it has to load a library.
  /// Throws if it cannot, or if the library does not take such a problem.
  virtual int64_t WorkspaceBytes(const RoutineProblem& problem) = 0;

  /// Why the device can do no more work until the process restarts, if that is so. Thread-safe.
  virtual std::optional<Error> Fault() = 0;

  /// The budget to use when none is configured.
  virtual int64_t DefaultBudget() = 0;
};

}  // namespace gemm
