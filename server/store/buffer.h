#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gemm/error.h"
#include "server/store/arena.h"

namespace gemm {

struct BufferSpec {
  int64_t bytes = 0;
  /// Whether it may be read again, so that a replica on a device is worth keeping.
  bool reusable = false;
};

/// The bytes of an operand or a result, in host memory. Thread-safe.
///
/// It is pending while its one producer (a transport or a job) fills it, and then for good either
/// ready and immutable, or failed. Only a ready buffer may be read: until then it holds what the
/// pool's last user left. Its replicas on devices are in DeviceMemory.
class Buffer {
 public:
  enum class State { kPending, kReady, kFailed };

  Buffer(const BufferSpec& spec, Lease lease) : spec_(spec), lease_(std::move(lease)) {}

  std::byte* data() const { return lease_.block.get(); }
  int64_t size() const { return spec_.bytes; }
  bool reusable() const { return spec_.reusable; }

  State state() const;

  /// The cause. The state must be kFailed.
  Error failure() const;

  /// Makes it ready, or failed with `failure`, and calls those who wait. Call it once.
  void Settle(const std::optional<Error>& failure = std::nullopt);

  /// Calls `settled`, now or on the thread that settles the buffer. It must not block.
  void WhenSettled(std::function<void()> settled);

 private:
  const BufferSpec spec_;
  const Lease lease_;
  mutable std::mutex mutex_;  // Guards all that follows.
  State state_ = State::kPending;
  std::optional<Error> failure_;
  std::vector<std::function<void()>> waiting_;
};

using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace gemm
