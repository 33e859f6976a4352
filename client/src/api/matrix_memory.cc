#include "client/src/api/matrix_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

#include "common/base/arithmetic.h"
#include "common/os/fork.h"
#include "common/os/pages.h"

namespace gemm {
namespace {

class SpareBlocks {
 public:
  using Block = std::span<std::byte>;

  // The nearest in size, or nothing.
  Block Take(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto nearest = std::ranges::min_element(
        spares_, {}, [&](const Spare& spare) { return std::abs(std::ssize(spare.block) - bytes); });
    if (nearest == spares_.end()) return {};
    const Block block = nearest->block;
    spares_.erase(nearest);
    if (madvise(block.data(), block.size(), MADV_DOFORK) == 0) return block;
    UnmapPages(block);
    return {};
  }

  void Keep(Block block) noexcept {
    madvise(block.data(), block.size(), MADV_DONTFORK);  // A child would never free it.
    try {
      const std::lock_guard lock(mutex_);
      if (!watched_) std::thread([this] { FreeInTime(); }).detach();
      watched_ = true;
      spares_.emplace_back(block, std::chrono::steady_clock::now() + kTimeKept);
      block = spares_.size() > kMostKept ? PopOldest() : Block();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is freed now.
    }
    UnmapPages(block);
  }

 private:
  static constexpr std::chrono::seconds kTimeKept{5};
  static constexpr size_t kMostKept = 4;

  struct Spare {
    Block block;
    std::chrono::steady_clock::time_point until;
  };

  Block PopOldest() {
    const Block block = spares_.front().block;
    spares_.pop_front();
    return block;
  }

  void FreeInTime() {
    std::unique_lock lock(mutex_);
    while (!spares_.empty()) {
      const auto until = spares_.front().until;
      const Block due = until <= std::chrono::steady_clock::now() ? PopOldest() : Block();
      lock.unlock();
      UnmapPages(due);
      std::this_thread::sleep_until(until);
      lock.lock();
    }
    watched_ = false;
  }

  std::mutex mutex_;  // Guards all that follows.
  std::deque<Spare> spares_;
  bool watched_ = false;
};

#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kLeastBlock = INT64_MAX;  // It checks only the bounds of heap blocks.
#else
constexpr int64_t kLeastBlock = 16 * kMiB;  // Rounding up to huge pages wastes too much below this.
#endif

}  // namespace

std::shared_ptr<void> AllocateMatrixMemory(int64_t bytes) {
  if (bytes < kLeastBlock) return {std::malloc(std::max<size_t>(bytes, 1)), std::free};
  const SpareBlocks::Block spare = ProcessWide<SpareBlocks>().Take(bytes);
  const SpareBlocks::Block block = spare.empty() ? MapPages(bytes) : RemapPages(spare, bytes);
  if (block.empty()) return nullptr;
  return {block.data(), [block](void* /*first*/) { ProcessWide<SpareBlocks>().Keep(block); }};
}

}  // namespace gemm
