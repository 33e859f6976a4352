#include "server/store/device_memory.h"

#include <utility>

namespace gemm {

DeviceMemory::Grant::~Grant() {
  // The buffers themselves are let go after this body, since their end calls Forget.
  const std::lock_guard lock(memory_.mutex_);
  for (const Pin& pin : pins_) {
    if (--pin.replica->users == 0 && !pin.replica->filled) memory_.DropLocked(pin.replica);
  }
}

void DeviceMemory::Grant::KeepReplicas() {
  const std::lock_guard lock(memory_.mutex_);
  for (const Pin& pin : pins_) pin.replica->filled = true;
}

DeviceMemory::Presence DeviceMemory::PresenceOf(const Buffer& buffer) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_buffer_.find(&buffer);
  if (found == by_buffer_.end()) return Presence::kAbsent;
  return found->second->filled ? Presence::kPresent : Presence::kFilling;
}

std::unique_ptr<DeviceMemory::Grant> DeviceMemory::TryGrant(int64_t scratch_bytes,
                                                            std::span<const BufferPtr> buffers) {
  auto grant = std::make_unique<Grant>(*this);
  std::optional<Budget::Share> reservation;
  {
    const std::lock_guard lock(mutex_);
    int64_t needed = scratch_bytes > 0 ? Pool::BlockSize(scratch_bytes) : 0;
    for (const BufferPtr& buffer : buffers) {
      const auto [entry, is_new] = by_buffer_.try_emplace(buffer.get());
      if (is_new) {
        entry->second = replicas_.insert(replicas_.end(), {.buffer = buffer.get(), .lease = {}});
        needed += Pool::BlockSize(buffer->size());
      }
      replicas_.splice(replicas_.end(), replicas_, entry->second);
      ++entry->second->users;
      grant->pins_.push_back({buffer, entry->second, is_new});
    }
    reservation = ReserveLocked(needed);
  }
  if (!reservation) return nullptr;
  if (scratch_bytes > 0) grant->scratch_ = arena_.Take(*reservation, scratch_bytes);
  for (const Grant::Pin& pin : grant->pins_) {
    if (pin.must_fill) pin.replica->lease = arena_.Take(*reservation, pin.buffer->size());
  }
  return grant;
}

// Evicts only if that makes enough room.
std::optional<Budget::Share> DeviceMemory::ReserveLocked(int64_t bytes) {
  Budget& budget = arena_.budget();
  int64_t room = budget.limit() - budget.used();
  std::vector<Replicas::iterator> victims;
  for (auto replica = replicas_.begin(); room < bytes; ++replica) {
    if (replica == replicas_.end()) return std::nullopt;
    if (replica->users > 0) continue;
    room += replica->lease.block.get_deleter().bytes;
    victims.push_back(replica);
  }
  for (const Replicas::iterator victim : victims) DropLocked(victim);
  return budget.TryTake(bytes);
}

void DeviceMemory::Forget(const Buffer& buffer) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_buffer_.find(&buffer); found != by_buffer_.end()) {
    DropLocked(found->second);
  }
}

void DeviceMemory::DropLocked(Replicas::iterator replica) {
  by_buffer_.erase(replica->buffer);
  replicas_.erase(replica);
}

}  // namespace gemm
