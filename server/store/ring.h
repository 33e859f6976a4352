#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace gemm {

/// Slots of equal size that pieces of matrices pass through. Half are for each direction, so that
/// neither waits for the other. Thread-safe.
class Ring : public std::enable_shared_from_this<Ring> {
 public:
  enum Direction : size_t { kIn, kOut };

  struct Place {
    std::byte* data = nullptr;
    int64_t offset = 0;  ///< In the ring.
    bool pinned = true;  ///< Otherwise it is no use to a device.
  };

  /// Goes back to the ring with its last copy.
  using Slot = std::shared_ptr<const Place>;

  /// `keeper` is kept for as long as the ring is. No slot is given out before Open or Break.
  Ring(int64_t bytes, int64_t slot_bytes, std::shared_ptr<const void> keeper = nullptr);

  /// With null for its memory, the ring only limits how many pieces are under way.
  void Open(std::byte* memory, bool pinned = true);
  bool unpinned() const { return unpinned_; }

  /// It will never have memory, so every slot is null.
  void Break();
  bool broken() const;

  int64_t slot_bytes() const { return slot_bytes_; }

  /// Whether a slot has been asked for since the last call.
  bool TakeWasUsed() { return used_.exchange(false); }

  /// Calls `use` with a slot, in the order of asking, on this thread or on one that returns a slot.
  /// It must not block.
  void Take(Direction direction, std::function<void(Slot)> use);

 private:
  struct Half {
    std::vector<int64_t> free;
    std::deque<std::function<void(Slot)>> waiting;
    bool serving = false;
  };

  void Serve(Direction direction, std::unique_lock<std::mutex>& lock);
  Slot SlotAt(Direction direction, int64_t offset);

  const int64_t slot_bytes_;
  const std::shared_ptr<const void> keeper_;
  std::atomic<bool> used_ = false;
  std::atomic<bool> unpinned_ = false;

  mutable std::mutex mutex_;  // Guards all that follows.
  std::optional<std::byte*> memory_;
  bool broken_ = false;
  std::array<Half, 2> halves_;
};

}  // namespace gemm
