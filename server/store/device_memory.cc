#include "server/store/device_memory.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/arithmetic.h"

namespace gemm {
namespace {

// Below a MiB, the reserve for urgent jobs would be too small for a job's tiles.
int64_t LessReserve(int64_t limit) {
  return limit < kMiB ? limit : limit - std::min(limit / 16, 256 * kMiB);
}

}  // namespace

DeviceMemory::Grant::~Grant() {
  // The buffers themselves are let go after this body, since their end calls Forget.
  const std::lock_guard lock(memory_.mutex_);
  memory_.granted_ -= scratch_bytes_;
  for (const Pin& pin : pins_) {
    if (--pin.replica->users > 0) continue;
    memory_.granted_ -= pin.replica->block_bytes;
    pin.replica->last_used = memory_.now_;
    memory_.replicas_.splice(memory_.replicas_.end(), memory_.replicas_, pin.replica);
    if (!pin.replica->filled) memory_.DropLocked(pin.replica);
  }
}

void DeviceMemory::Grant::KeepReplicas() {
  const std::lock_guard lock(memory_.mutex_);
  for (const Pin& pin : pins_) pin.replica->filled = true;
}

DeviceMemory::Presence DeviceMemory::PresenceOf(const Buffer& buffer,
                                                const std::optional<Form>& form) const {
  const std::lock_guard lock(mutex_);
  const auto found = FindLocked(buffer, form);
  if (!found) return Presence::kAbsent;
  if (!(*found)->filled) return Presence::kFilling;
  return (*found)->users > 0 ? Presence::kInUse : Presence::kPresent;
}

std::byte* DeviceMemory::AddressOf(const Buffer& buffer) const {
  const std::lock_guard lock(mutex_);
  const auto found = FindLocked(buffer, std::nullopt);
  return found && (*found)->filled ? (*found)->lease.block.get() : nullptr;
}

int64_t DeviceMemory::Limit(bool urgent) const {
  return urgent ? ceiling() : LessReserve(ceiling_);
}

int64_t DeviceMemory::ConfiguredLimit() const { return LessReserve(arena_.budget().limit()); }

// A shortage lowers the budget no further than this. Below it, a job that does not fit fails as
// overloaded. So does a reproducible job whose tiles do not fit, since they may not shrink.
int64_t DeviceMemory::LeastRoom() const {
  return std::max(kLeastDeviceBudget, std::min(ConfiguredLimit() / 64, 256 * kMiB));
}

bool DeviceMemory::LowerCeiling(int64_t too_much) {
  ++shortages_;
  const int64_t lower = std::max(too_much - (too_much / 4), LeastRoom());
  if (lower >= ceiling_) return false;
  ceiling_ = lower;
  lowered_until_.reset();
  return true;
}

void DeviceMemory::Recover(Time now) {
  const std::lock_guard lock(mutex_);
  now_ = now;
  const int64_t budget = arena_.budget().limit();
  if (ceiling_ == budget) return;
  if (!lowered_until_) lowered_until_ = now + kShortageTime;
  if (now >= *lowered_until_) ceiling_ = budget;
}

int64_t DeviceMemory::Room(bool urgent) const {
  const std::lock_guard lock(mutex_);
  return Limit(urgent) - granted_ - arena_.pool().stranded();
}

DeviceMemory::Attempt DeviceMemory::TryGrant(int64_t scratch_bytes,
                                             std::span<const BufferPtr> buffers, bool urgent,
                                             std::span<const BufferForm> forms) {
  auto grant = std::make_unique<Grant>(*this);
  std::unique_ptr<Grant> present;
  Budget& budget = arena_.budget();
  std::vector<BufferPtr> held;  // Let go after the lock, since a buffer's end takes it.
  const std::lock_guard lock(mutex_);
  grant->scratch_bytes_ = scratch_bytes > 0 ? Pool::BlockSize(scratch_bytes) : 0;
  granted_ += grant->scratch_bytes_;
  int64_t needed = grant->scratch_bytes_;
  for (const BufferPtr& buffer : buffers) needed += PinLocked(buffer, std::nullopt, *grant);
  for (const auto& [buffer, form] : forms) needed += PinLocked(buffer, form, *grant);
  if (needed == 0) return {.grant = std::move(grant)};

  const auto is_coming = [&](const Grant::Pin& pin) {
    return pin.must_fill && in_growths_.contains(pin.buffer.get());
  };
  if (granted_ > Limit(urgent) || std::ranges::any_of(grant->pins_, is_coming)) return {};
  Preparation first{EvictLocked(budget.used() + needed - Limit(urgent), held)};
  if (!first.empty()) return {.first = std::move(first)};
  for (const BufferForm& form : forms) LimitFormsLocked(*form.buffer);
  if (TakeBlocksLocked(*grant, urgent)) return {.grant = std::move(grant)};

  // The pool has to grow, and cannot free the idle parts of split blocks to make way.
  const int64_t limit = Limit(urgent) - arena_.pool().stranded();
  if (granted_ > limit) return {};
  first.to_save = EvictLocked(budget.used() + needed - limit, held);
  if (!first.empty()) return {.first = std::move(first)};
  std::vector<int64_t> sizes;
  std::vector<const Buffer*> lacking;
  if (scratch_bytes > 0) sizes.push_back(grant->scratch_bytes_);
  present = std::make_unique<Grant>(*this);
  for (const Grant::Pin& pin : grant->pins_) {
    if (pin.must_fill) {
      sizes.push_back(pin.replica->block_bytes);
      lacking.push_back(pin.buffer.get());
    }
    if (pin.replica->filled) PinLocked(pin.buffer, pin.replica->form, *present);
  }
  first.growth = std::make_shared<Growth>(*this, std::move(sizes), std::move(lacking),
                                          budget.TryTake(needed).value());
  first.growth->KeepBeside(std::move(present));
  return {.first = std::move(first)};
}

// All that the grant lacks, from what is idle in the pool; or none of it. The idle parts of split
// blocks are lost to larger jobs, so those blocks are at most an eighth of the limit. No job needs
// that eighth.
bool DeviceMemory::TakeBlocksLocked(Grant& grant, bool urgent) {
  struct Taken {
    Lease* lease;
    Pool::Block block;
  };
  Pool& pool = arena_.pool();
  std::vector<Taken> taken;
  for (const Grant::Pin& pin : grant.pins_) {
    if (pin.must_fill)
      taken.emplace_back(&pin.replica->lease, pool.TakeIdle(pin.replica->block_bytes));
  }
  if (const int64_t bytes = grant.scratch_bytes_; bytes > 0) {
    taken.emplace_back(&grant.scratch_, pool.TakePart(bytes, Limit(false) / 8));
  }
  if (std::ranges::any_of(taken, [](const Taken& one) { return !one.block; })) return false;
  if (granted_ + pool.stranded() > Limit(urgent)) return false;
  for (auto& [lease, block] : taken) {
    *lease = {arena_.budget().TryTake(block.get_deleter().bytes).value(), std::move(block)};
  }
  return true;
}

// The lock is held.
DeviceMemory::Growth::Growth(DeviceMemory& memory, std::vector<int64_t> sizes,
                             std::vector<const Buffer*> buffers, Budget::Share reservation)
    : memory_(memory),
      sizes_(std::move(sizes)),
      buffers_(std::move(buffers)),
      reservation_(std::move(reservation)) {
  memory_.in_growths_.insert(buffers_.begin(), buffers_.end());
  memory_.granted_ += std::reduce(sizes_.begin(), sizes_.end());
}

DeviceMemory::Growth::~Growth() {
  const std::lock_guard lock(memory_.mutex_);
  memory_.granted_ -= std::reduce(sizes_.begin(), sizes_.end());
  for (const Buffer* buffer : buffers_) memory_.in_growths_.erase(buffer);
}

void DeviceMemory::Growth::Allocate() {
  try {
    for (const int64_t bytes : sizes_) blocks_.push_back(memory_.arena_.pool().Take(bytes));
  } catch (const std::exception&) {
    failure_ = CurrentError();
  }
}

std::optional<Error> DeviceMemory::Growth::Conclude() {
  if (!failure_ || failure_->code() != ErrorCode::kOverloaded) return failure_;
  return memory_.LowerCeiling(wanted_) || memory_.ceiling_ < ceiling_ ? std::nullopt : failure_;
}

std::optional<DeviceMemory::Replicas::iterator> DeviceMemory::FindLocked(
    const Buffer& buffer, const std::optional<Form>& form) const {
  const auto own = by_buffer_.find(&buffer);
  if (own == by_buffer_.end()) return std::nullopt;
  const auto found = std::ranges::find(own->second, form, &Replica::form);
  return found != own->second.end() ? std::optional(*found) : std::nullopt;
}

// Returns the bytes that the replica needs, if it is new.
int64_t DeviceMemory::PinLocked(const BufferPtr& buffer, const std::optional<Form>& form,
                                Grant& grant) {
  const auto found = FindLocked(*buffer, form);
  const int64_t bytes = Pool::BlockSize(form ? form->bytes() : buffer->size());
  const auto replica =
      found ? *found : replicas_.insert(replicas_.end(), {buffer.get(), buffer, form, bytes});
  if (!found) by_buffer_[buffer.get()].push_back(replica);
  if (replica->users++ == 0) granted_ += bytes;
  grant.pins_.push_back({buffer, replica, !found});
  return found ? 0 : bytes;
}

void DeviceMemory::LimitFormsLocked(const Buffer& buffer) {
  const std::vector<Replicas::iterator>& own = by_buffer_.at(&buffer);
  if (std::ranges::count_if(own, [](auto one) { return one->form.has_value(); }) <= kMostForms) {
    return;
  }
  const auto idle =
      std::ranges::find_if(own, [](auto one) { return one->form && one->users == 0; });
  if (idle != own.end()) DropLocked(*idle);
}

// Frees `bytes`, which the idle replicas have. If some of those that must go are the only copies of
// their buffers, it frees nothing and returns these.
std::vector<BufferPtr> DeviceMemory::EvictLocked(int64_t bytes, std::vector<BufferPtr>& held) {
  std::vector<Replicas::iterator> victims;
  std::vector<BufferPtr> to_save;
  // Planes go before matrices that are in use: they are large, and take little time to make.
  const auto is_spare = [this](const Replica& replica) {
    return (replica.form && replica.form->planes) || now_ - replica.last_used >= kColdTime;
  };
  for (const bool spare : {true, false}) {
    for (auto replica = replicas_.begin(); bytes > 0 && replica != replicas_.end(); ++replica) {
      if (replica->users > 0 || is_spare(*replica) != spare) continue;
      bytes -= replica->block_bytes;
      victims.push_back(replica);
      if (replica->form) continue;
      const BufferPtr& buffer = held.emplace_back(replica->buffer.lock());
      if (buffer && !buffer->on_host()) to_save.push_back(buffer);
    }
  }
  if (to_save.empty()) {
    for (const Replicas::iterator victim : victims) DropLocked(victim);
    evictions_ += std::ssize(victims);
  }
  return to_save;
}

void DeviceMemory::Preallocate() {
  arena_.pool().Take(Pool::LargestWithin(std::min(ConfiguredLimit() / 16, 2 * kGiB)));
}

void DeviceMemory::Forget(const Buffer& buffer) {
  const std::lock_guard lock(mutex_);
  const auto own = by_buffer_.extract(&buffer);
  if (!own) return;
  for (const Replicas::iterator replica : own.mapped()) replicas_.erase(replica);
}

void DeviceMemory::DropLocked(Replicas::iterator replica) {
  const auto own = by_buffer_.find(replica->key);
  std::erase(own->second, replica);
  if (own->second.empty()) by_buffer_.erase(own);
  replicas_.erase(replica);
}

}  // namespace gemm
