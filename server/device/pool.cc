#include "server/device/pool.h"

#include <algorithm>
#include <bit>

#include "common/base/arithmetic.h"

namespace gemm {
namespace {

constexpr int64_t kSmallestBlock = 512;

// Four classes to a doubling for small blocks, which are reused most; 32 for large ones, where
// waste matters.
int64_t Granule(int64_t bytes) {
  const auto floor = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return std::max({kSmallestBlock, std::min(floor / 4, 2 * kMiB), floor / 32});
}

}  // namespace

void Pool::Return::operator()(std::byte* memory) const noexcept {
  const std::lock_guard lock(pool->mutex_);
  pool->idle_.emplace(bytes, memory);
}

Pool::~Pool() { FreeIdleAbove(0); }

int64_t Pool::BlockSize(int64_t bytes) {
  return std::max(kSmallestBlock, RoundUp(bytes, Granule(bytes)));
}

int64_t Pool::LargestWithin(int64_t bytes) { return RoundDown(bytes, Granule(bytes)); }

Pool::Block Pool::TakeIdle(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto idle = idle_.extract(BlockSize(bytes));
  return idle ? Block(idle.mapped(), {this, idle.key()}) : Block();
}

Pool::Block Pool::Take(int64_t bytes) {
  if (Block idle = TakeIdle(bytes)) return idle;
  const int64_t size = BlockSize(bytes);
  const Return to_pool{this, size};
  CountOutside(size);  // Until it has been allocated.
  for (bool last_try = false;; last_try = true) {
    try {
      return {allocator_.Allocate(size), to_pool};
    } catch (const Error& error) {
      if (last_try || error.code() != ErrorCode::kOverloaded) {
        const std::lock_guard lock(mutex_);
        held_ -= size;
        throw;
      }
    }
    FreeIdleAbove(0);  // Another process has memory that the budget counted on.
  }
}

void Pool::CountOutside(int64_t change) {
  {
    const std::lock_guard lock(mutex_);
    held_ += change;
  }
  FreeIdleAbove(capacity_);
}

int64_t Pool::held() const {
  const std::lock_guard lock(mutex_);
  return held_;
}

void Pool::FreeIdleAbove(int64_t most_held) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (held_ <= most_held || idle_.empty()) return;
    // The smallest block that is enough, or else the largest.
    const auto enough = idle_.lower_bound(held_ - most_held);
    const auto victim = idle_.extract(enough != idle_.end() ? enough : std::prev(idle_.end()));
    held_ -= victim.key();
    lock.unlock();
    allocator_.Free(victim.mapped(), victim.key());
  }
}

}  // namespace gemm
