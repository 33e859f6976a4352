#include "server/store/ring.h"

#include <utility>

namespace gemm {

Ring::Ring(int64_t bytes, int64_t slot_bytes, std::shared_ptr<const void> keeper)
    : slot_bytes_(slot_bytes), keeper_(std::move(keeper)) {
  for (int64_t offset = 0; offset + slot_bytes <= bytes; offset += slot_bytes) {
    halves_[offset < bytes / 2 ? kIn : kOut].free.push_back(offset);
  }
}

void Ring::Open(std::byte* memory, bool pinned) {
  unpinned_ = !pinned;
  std::unique_lock lock(mutex_);
  memory_ = memory;
  for (const Direction direction : {kIn, kOut}) Serve(direction, lock);
}

void Ring::Break() {
  std::unique_lock lock(mutex_);
  broken_ = true;
  for (const Direction direction : {kIn, kOut}) Serve(direction, lock);
}

bool Ring::broken() const {
  const std::lock_guard lock(mutex_);
  return broken_;
}

void Ring::Take(Direction direction, std::function<void(Slot)> use) {
  const std::shared_ptr<Ring> self = shared_from_this();  // `use` may let go of its owner.
  used_ = true;
  std::unique_lock lock(mutex_);
  halves_[direction].waiting.push_back(std::move(use));
  Serve(direction, lock);
}

// NOLINTBEGIN(misc-no-recursion): `serving` bounds it.
// One thread at a time, or a slot that comes back at once would nest these calls without end. The
// slot that came back last goes first, since the caches may still have it.
void Ring::Serve(Direction direction, std::unique_lock<std::mutex>& lock) {
  Half& half = halves_[direction];
  if (std::exchange(half.serving, true)) return;
  while (!half.waiting.empty() && (broken_ || (memory_ && !half.free.empty()))) {
    std::function<void(Slot)> use = std::move(half.waiting.front());
    half.waiting.pop_front();
    Slot slot;
    if (!broken_) {
      slot = SlotAt(direction, half.free.back());
      half.free.pop_back();
    }
    lock.unlock();
    std::exchange(use, nullptr)(std::move(slot));
    lock.lock();
  }
  half.serving = false;
}

Ring::Slot Ring::SlotAt(Direction direction, int64_t offset) {
  std::byte* const memory = memory_.value();
  return {new Place{memory != nullptr ? memory + offset : nullptr, offset, !unpinned_},
          [self = shared_from_this(), direction](const Place* place) {
            const std::unique_ptr<const Place> owned(place);
            std::unique_lock lock(self->mutex_);
            self->halves_[direction].free.push_back(place->offset);
            self->Serve(direction, lock);
          }};
}

// NOLINTEND(misc-no-recursion)

}  // namespace gemm
