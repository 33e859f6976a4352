#include "server/store/device_memory.h"

#include <algorithm>
#include <utility>

#include "common/arithmetic.h"

namespace gemm {

DeviceMemory::Grant::~Grant() {
  // The buffers themselves are let go after this body, since their end calls Forget.
  const std::lock_guard lock(memory_.mutex_);
  memory_.granted_ -= scratch_bytes_;
  for (const Pin& pin : pins_) {
    if (--pin.replica->users > 0) continue;
    memory_.granted_ -= pin.replica->block_bytes;
    memory_.replicas_.splice(memory_.replicas_.end(), memory_.replicas_, pin.replica);
    if (!pin.replica->filled) memory_.DropLocked(pin.replica);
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
  if (!found->second->filled) return Presence::kFilling;
  return found->second->users > 0 ? Presence::kInUse : Presence::kPresent;
}

std::byte* DeviceMemory::AddressOf(const Buffer& buffer) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_buffer_.find(&buffer);
  const bool present = found != by_buffer_.end() && found->second->filled;
  return present ? found->second->lease.block.get() : nullptr;
}

int64_t DeviceMemory::Limit(bool urgent) const {
  const int64_t limit = arena_.budget().limit();
  // Below a MiB, the reserve would be too small for a job's tiles.
  return urgent || limit < kMiB ? limit : limit - std::min(limit / 16, 256 * kMiB);
}

int64_t DeviceMemory::Room(bool urgent) const {
  const std::lock_guard lock(mutex_);
  return Limit(urgent) - granted_;
}

DeviceMemory::Attempt DeviceMemory::TryGrant(int64_t scratch_bytes,
                                             std::span<const BufferPtr> buffers, bool urgent) {
  auto grant = std::make_unique<Grant>(*this);
  Budget& budget = arena_.budget();
  Budget::Share reservation;
  std::vector<BufferPtr> held;  // Let go after the lock, since a buffer's end takes it.
  {
    const std::lock_guard lock(mutex_);
    grant->scratch_bytes_ = scratch_bytes > 0 ? Pool::BlockSize(scratch_bytes) : 0;
    granted_ += grant->scratch_bytes_;
    const int64_t needed = grant->scratch_bytes_ + PinLocked(buffers, *grant);
    if (needed > 0 && granted_ > Limit(urgent)) return {};
    if (needed > 0) {
      std::vector<BufferPtr> to_save = EvictLocked(budget.used() + needed - Limit(urgent), held);
      if (!to_save.empty()) return {.to_save = std::move(to_save)};
    }
    reservation = budget.TryTake(needed).value();
  }
  if (scratch_bytes > 0) grant->scratch_ = arena_.Take(reservation, scratch_bytes);
  for (const Grant::Pin& pin : grant->pins_) {
    if (pin.must_fill) pin.replica->lease = arena_.Take(reservation, pin.buffer->size());
  }
  return {.grant = std::move(grant)};
}

// Returns the bytes that the new replicas need.
int64_t DeviceMemory::PinLocked(std::span<const BufferPtr> buffers, Grant& grant) {
  int64_t needed = 0;
  for (const BufferPtr& buffer : buffers) {
    const auto [entry, is_new] = by_buffer_.try_emplace(buffer.get());
    Replicas::iterator& replica = entry->second;
    if (is_new) {
      replica = replicas_.insert(replicas_.end(),
                                 {buffer.get(), buffer, Pool::BlockSize(buffer->size())});
      needed += replica->block_bytes;
    }
    if (replica->users++ == 0) granted_ += replica->block_bytes;
    grant.pins_.push_back({buffer, replica, is_new});
  }
  return needed;
}

// Frees `bytes`, which the idle replicas have. If some of those that must go are the only copies of
// their buffers, it frees nothing and returns these.
std::vector<BufferPtr> DeviceMemory::EvictLocked(int64_t bytes, std::vector<BufferPtr>& held) {
  std::vector<Replicas::iterator> victims;
  std::vector<BufferPtr> to_save;
  for (auto replica = replicas_.begin(); bytes > 0; ++replica) {
    if (replica->users > 0) continue;
    bytes -= replica->block_bytes;
    victims.push_back(replica);
    const BufferPtr& buffer = held.emplace_back(replica->buffer.lock());
    if (buffer && !buffer->on_host()) to_save.push_back(buffer);
  }
  if (to_save.empty()) {
    for (const Replicas::iterator victim : victims) DropLocked(victim);
  }
  return to_save;
}

void DeviceMemory::Forget(const Buffer& buffer) {
  const std::lock_guard lock(mutex_);
  if (const auto found = by_buffer_.find(&buffer); found != by_buffer_.end()) {
    DropLocked(found->second);
  }
}

void DeviceMemory::DropLocked(Replicas::iterator replica) {
  by_buffer_.erase(replica->key);
  replicas_.erase(replica);
}

}  // namespace gemm
