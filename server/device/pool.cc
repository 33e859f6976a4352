#include "server/device/pool.h"

#include <algorithm>
#include <bit>

#include "common/base/arithmetic.h"

namespace gemm {
namespace {

constexpr int64_t kSmallestBlock = 512;
constexpr int64_t kSmallestPart = 1 * kMiB;

// Four classes to a doubling for small blocks, which are reused most; 32 for large ones, where
// waste matters.
int64_t Granule(int64_t bytes) {
  const auto floor = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return std::max({kSmallestBlock, std::min(floor / 4, 2 * kMiB), floor / 32});
}

}  // namespace

void Pool::Return::operator()(std::byte* memory) const noexcept { pool->Put(memory, bytes); }

void Pool::Put(std::byte* memory, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  auto block = split_.upper_bound(memory);
  if (block != split_.begin() &&
      memory < std::prev(block)->first + std::prev(block)->second.bytes) {
    auto& [whole, holes] = (--block)->second;
    if (const auto next = holes.extract(memory + bytes)) bytes += next.mapped();
    const auto after = holes.lower_bound(memory);
    if (after != holes.begin() && std::prev(after)->first + std::prev(after)->second == memory) {
      memory = std::prev(after)->first;
      bytes += std::prev(after)->second;
    }
    holes[memory] = bytes;
    if (bytes < whole) return;
    split_.erase(block);
  }
  idle_.emplace(bytes, memory);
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
  {
    const std::lock_guard lock(mutex_);
    held_ += size;
  }
  FreeIdleAbove(capacity_);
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

Pool::Block Pool::TakePart(int64_t bytes, int64_t most_split) {
  Block idle = TakeIdle(bytes);
  if (idle || bytes < kSmallestPart) return idle;
  const int64_t size = BlockSize(bytes);
  const std::lock_guard lock(mutex_);
  const auto cut = [&](Split& block, std::pair<std::byte*, int64_t> hole) {
    block.holes.erase(hole.first);
    if (hole.second > size) block.holes.emplace(hole.first + size, hole.second - size);
    return Block(hole.first, {this, size});
  };
  for (auto& [first, block] : split_) {
    const auto fits = [&](const auto& hole) { return hole.second >= size; };
    const auto hole = std::ranges::find_if(block.holes, fits);
    if (hole != block.holes.end()) return cut(block, *hole);
    most_split -= block.bytes;
  }
  const auto larger = idle_.upper_bound(size);
  if (larger == idle_.end() || larger->first > most_split) return {};
  const auto [whole, memory] = *larger;
  idle_.erase(larger);
  return cut(split_[memory] = {whole, {}}, {memory, whole});
}

int64_t Pool::stranded() const {
  const std::lock_guard lock(mutex_);
  int64_t bytes = 0;
  for (const auto& [first, block] : split_) {
    for (const auto& [hole, size] : block.holes) bytes += size;
  }
  return bytes;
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
