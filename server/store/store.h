// The only source of memory for matrices, on the host and on the devices.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "server/device/device.h"
#include "server/store/arena.h"
#include "server/store/buffer.h"
#include "server/store/device_memory.h"
#include "server/store/owner.h"
#include "server/store/stager.h"
#include "server/store/turns.h"

namespace gemm {

using Devices = std::span<const std::unique_ptr<Device>>;

struct RingSize {
  /// A small part of the memory that a caller may have.
  static RingSize Within(int64_t host_bytes) { return AtMost(host_bytes / 16); }

  /// The largest that has at most `most` bytes, or else the smallest.
  static RingSize AtMost(int64_t most);

  int64_t bytes = 0;
  int64_t slot_bytes = 0;
  int64_t message_slot_bytes = 0;  ///< For pieces that go on in messages.
};

struct StoreOptions {
  int64_t host_bytes = 0;
  std::vector<int64_t> device_bytes;  ///< One for each device.
  /// What is known about a buffer can take more memory than a small buffer does.
  int64_t max_buffers = int64_t{1} << 18;
  /// Several ids may share one matrix, so that does not bound them.
  static constexpr int64_t kMostIds = int64_t{1} << 20;
  int64_t max_ids = kMostIds;
  int64_t shared_bytes = 0;          ///< The part of `host_bytes` that rings and regions may take.
  int64_t caller_bytes = INT64_MAX;  ///< The part of `host_bytes` that one caller may take.
  /// Whether there can be more than one, so that none may use up what is limited in number.
  bool several_callers = false;

  /// Larger buffers are ordinary memory, since pinning takes longer than staging them does.
  int64_t most_pinned_bytes = 4 * kMiB;

  std::optional<RingSize> ring_size{};  ///< By default it follows from the budgets.

  std::set<std::string> admins{};  ///< The callers who may know of others.

  CallerLimit count_limit() const { return {.leaves_room = several_callers, .admins = admins}; }
};

/// Bytes of the host budget that a request uses besides what it reserves.
struct HeldBytes {
  int64_t all = 0;
  int64_t own = 0;  ///< The part that its caller pays for.
};

/// Thread-safe. It must outlive its buffers.
class Store {
 public:
  Store(Devices devices, const StoreOptions& options);

  /// Pending buffers for all of `specs` under one reservation, or for none: throws kOverloaded, or
  /// kTooLarge if they could never fit beside what is `held`. Never blocks: each buffer has yet to
  /// be allocated.
  std::vector<BufferPtr> Reserve(const Owner& owner, std::span<const BufferSpec> specs,
                                 const HeldBytes& held = {});

  /// A ready buffer, for a file that has been opened.
  BufferPtr BufferOf(const FilePtr& file);

  /// `bytes` of the host budget. Throws as Reserve does.
  Budget::Share ReserveBytes(const Owner& owner, int64_t bytes, const HeldBytes& held = {});

  /// How much of `wanted` ReserveBytes could give now, but for others' turns.
  int64_t RoomFor(const Owner& owner, int64_t wanted);

  /// As ReserveBytes, and as much of the part that may be shared.
  std::array<Budget::Share, 2> ReserveShared(const Owner& owner, int64_t bytes);

  /// Frees idle blocks until the pools and what is shared fit the host budget together. Rings go
  /// last, since they take longest to make. It may be slow.
  void TrimHostPools();
  void EmptyHostPool() { host_.pool().FreeIdleAbove(0); }

  /// Has `free_some` called before a reservation is refused. Set it before any is made.
  void WhenShort(std::function<void()> free_some) { free_some_ = std::move(free_some); }

  /// The devices that have a filled replica of `buffer`.
  std::vector<int> DevicesWith(const Buffer& buffer) const;

  DeviceMemory& device(size_t index) { return devices_[index]; }
  const DeviceMemory& device(size_t index) const { return devices_[index]; }
  const CallerLimit& count_limit() const { return count_limit_; }
  bool IsAdmin(const std::string& caller) const { return count_limit_.admins.contains(caller); }
  std::map<std::string, int64_t> BytesByCaller() const { return host_.budget().UsedByEach(); }

  /// How much of the host budget one caller may have, from 0 to 1.
  double caller_part() const;

  const RingSize& ring_size() const { return ring_size_; }
  Pool& private_rings() { return private_rings_; }
  Stager& stager() { return stager_; }
  const Stager& stager() const { return stager_; }

  /// What a buffer in unpinned memory needs: null if the devices work on host memory in place.
  Stager* StagerOfUnpinned() { return stager_.has_ring() ? &stager_ : nullptr; }

  /// A client has got no ring or region, and does without.
  void CountSharingRefusal() { ++sharing_refusals_; }
  /// What is shared is part of it.
  MemoryInfo host_info() const;
  SharedMemoryInfo shared_info() const {
    return {shared_.limit(), shared_.used(), sharing_refusals_};
  }

 private:
  // Makes room for each block first, and pins those of up to `most_pinned` bytes.
  class HostMemory final : public Allocator {
   public:
    HostMemory(Store& store, Allocator& pinned, int64_t most_pinned)
        : store_(store), pinned_(pinned), most_pinned_(most_pinned) {}

    bool Pins(int64_t block_bytes) const { return block_bytes <= most_pinned_; }
    std::byte* Allocate(int64_t bytes) override;
    void Free(std::byte* memory, int64_t bytes) noexcept override;

   private:
    Store& store_;
    Allocator& pinned_;
    const int64_t most_pinned_;
  };

  void ForgetOnDevices(const Buffer& buffer);

  const CallerLimit count_limit_;
  const RingSize ring_size_;
  HostMemory host_memory_;
  HostMemory ring_memory_;
  Budget shared_;
  Pool private_rings_;
  Arena host_;
  std::atomic<int64_t> sharing_refusals_ = 0;
  std::function<void()> free_some_ = [] {};
  Budget buffers_;
  Turns turns_;
  std::deque<DeviceMemory> devices_;
  Stager stager_;  // Last, since its threads may hold buffers.
};

}  // namespace gemm
