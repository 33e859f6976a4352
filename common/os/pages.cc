#include "common/os/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <memory>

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

bool TouchPages(std::span<std::byte> bytes) noexcept {
  const auto page = static_cast<size_t>(getpagesize());
  void* first = bytes.data();
  size_t size = bytes.size();
  unsigned char present = 0;
  if (std::align(page, page, first, size) == nullptr || mincore(first, page, &present) != 0)
    return false;
  return (present & 1) == 0 && madvise(first, size / page * page, MADV_POPULATE_WRITE) == 0;
}

void UnmapPages(std::span<std::byte> block) noexcept {
  if (!block.empty()) munmap(block.data(), WholePages(std::ssize(block)));
}

}  // namespace gemm
