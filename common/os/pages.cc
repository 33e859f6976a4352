#include "common/os/pages.h"

#include <sys/mman.h>

#include <algorithm>

#include "common/base/arithmetic.h"

namespace gemm {
namespace {

constexpr int64_t kHugePage = 2 * kMiB;

size_t WholePages(int64_t bytes) { return RoundUp(bytes, kHugePage); }

}  // namespace

std::span<std::byte> MapPages(int64_t bytes) {
  const size_t size = WholePages(bytes);
  void* const mapped =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return {};
  // The highest aligned place, so that it can join the mapping above: their number is limited.
  const size_t before = kHugePage - (reinterpret_cast<uintptr_t>(mapped) % kHugePage);
  std::byte* const first = static_cast<std::byte*>(mapped) + before;
  munmap(mapped, before);
  if (before < kHugePage) munmap(first + size, kHugePage - before);
  madvise(first, size, MADV_HUGEPAGE);
  return {first, size};
}

std::span<std::byte> RemapPages(std::span<std::byte> block, int64_t bytes) {
  const size_t size = WholePages(bytes);
  if (size <= block.size()) {
    UnmapPages(block.subspan(size));
    return block.first(size);
  }
  const std::span<std::byte> larger = MapPages(bytes);
  if (larger.empty()) {
    UnmapPages(block);
    return MapPages(bytes);
  }
  if (mremap(block.data(), block.size(), size, MREMAP_MAYMOVE | MREMAP_FIXED, larger.data()) !=
      MAP_FAILED) {
    return larger;
  }
  // It may have unmapped `larger` by then, and another thread may have mapped that place.
  UnmapPages(block);
  return MapPages(bytes);
}

void UnmapPages(std::span<std::byte> block) noexcept {
  if (!block.empty()) munmap(block.data(), WholePages(std::ssize(block)));
}

FirstTouch::FirstTouch(std::span<std::byte> memory)
    : memory_(memory),
      skipped_(reinterpret_cast<uintptr_t>(memory.data()) % kHugePage),
      pages_(memory.empty() ? 0
                            : CeilDiv(static_cast<int64_t>(skipped_ + memory.size()), kHugePage)) {}

void FirstTouch::Cover(int64_t begin, int64_t end) {
  const size_t first = (skipped_ + begin) / kHugePage;
  const size_t last =
      std::min<size_t>(CeilDiv(static_cast<int64_t>(skipped_) + end, kHugePage), pages_.size());
  for (size_t page = first; page < last; ++page) TouchIfNew(page);
  for (size_t page = first; page < last; ++page) pages_[page].wait(kTouching);
}

void FirstTouch::TouchIfNew(size_t page) {
  State seen = pages_[page];
  if (seen != kUntouched || !pages_[page].compare_exchange_strong(seen, kTouching)) return;
  // A write that changes nothing. Reading first would map the system's page of zeros.
  std::byte& first = memory_[std::max<size_t>(page * kHugePage, skipped_) - skipped_];
  unsigned char zero = 0;
  std::atomic_ref(reinterpret_cast<unsigned char&>(first)).compare_exchange_strong(zero, 0);
  pages_[page] = kTouched;
  pages_[page].notify_all();
}

}  // namespace gemm
