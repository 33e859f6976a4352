// One device's budget: jobs' scratch memory, and replicas of buffers, which it evicts as needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "server/store/arena.h"
#include "server/store/buffer.h"

namespace gemm {

/// Thread-safe, but grants are for one thread to make and drop.
class DeviceMemory {
  struct Replica {
    const Buffer* buffer = nullptr;
    Lease lease;
    bool filled = false;
    int users = 0;
  };
  using Replicas = std::list<Replica>;  // Least recently used first.

 public:
  /// All the device memory of one job. Drop it only when the device is done with it.
  class Grant {
   public:
    explicit Grant(DeviceMemory& memory) : memory_(memory) {}
    Grant(const Grant&) = delete;
    Grant& operator=(const Grant&) = delete;
    ~Grant();

    std::byte* scratch() const { return scratch_.block.get(); }

    /// The replica of the `index`th buffer that was asked for.
    std::byte* replica(size_t index) const { return pins_[index].replica->lease.block.get(); }

    /// Whether that replica is new, and this job must upload it.
    bool must_fill(size_t index) const { return pins_[index].must_fill; }

    /// Says that the new replicas have been filled. Otherwise they go with the grant.
    void KeepReplicas();

   private:
    friend class DeviceMemory;
    struct Pin {
      BufferPtr buffer;
      Replicas::iterator replica;
      bool must_fill;
    };
    DeviceMemory& memory_;
    Lease scratch_;
    std::vector<Pin> pins_;
  };

  DeviceMemory(Allocator& allocator, int64_t limit) : arena_(allocator, limit) {}

  enum class Presence { kAbsent, kFilling, kPresent };
  Presence PresenceOf(const Buffer& buffer) const;

  /// Scratch memory and a replica of each of `buffers`, or null if running jobs hold too much.
  /// None of the buffers is kFilling; one may be named twice. Throws if the device's own allocation
  /// fails.
  std::unique_ptr<Grant> TryGrant(int64_t scratch_bytes, std::span<const BufferPtr> buffers);

  /// Drops the replica of a buffer that is being destroyed.
  void Forget(const Buffer& buffer);

  MemoryInfo info() const { return arena_.info(); }

 private:
  std::optional<Budget::Share> ReserveLocked(int64_t bytes);
  void DropLocked(Replicas::iterator replica);

  Arena arena_;
  mutable std::mutex mutex_;  // Guards replicas_ and by_buffer_.
  Replicas replicas_;
  std::unordered_map<const Buffer*, Replicas::iterator> by_buffer_;
};

}  // namespace gemm
