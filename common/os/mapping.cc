#include "common/os/mapping.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "common/base/arithmetic.h"
#include "common/os/parallel.h"

namespace gemm {

Mapping::Mapping(const Descriptor& file, int64_t bytes) {
  const auto size = static_cast<size_t>(bytes);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) {
    Fail(ErrorCode::kSystem, "cannot map ", FormatSize(bytes), ": ", SystemMessage(errno));
  }
  madvise(memory, size, MADV_HUGEPAGE);
  bytes_ = {static_cast<std::byte*>(memory), size};
}

Mapping::~Mapping() { munmap(bytes_.data(), bytes_.size()); }

void Mapping::Populate() const {
  InParallel(std::ssize(bytes_), 4 * kMiB,
             [this](int64_t first, int64_t count) { Populate(bytes_.subspan(first, count)); });
}

// Reading is enough to get writable pages, and maps several with each fault. madvise could do this,
// but would hold up every thread that maps memory meanwhile.
void Mapping::Populate(std::span<std::byte> part) {
  constexpr size_t kLeastPage = 4096;
  for (size_t at = 0; at < part.size(); at += kLeastPage) {
    [[maybe_unused]] const std::byte seen = static_cast<volatile std::byte&>(part[at]);
  }
}

void Mapping::MakePrivate(int file) const noexcept {
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  const size_t size = bytes_.size();
  if (file >= 0) {
    if (mmap(bytes_.data(), size, kAccess, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) !=
        MAP_FAILED)
      return;
  } else if (void* const copy = mmap(nullptr, size, kAccess, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
             copy != MAP_FAILED) {
    std::memcpy(copy, bytes_.data(), size);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, bytes_.data()) != MAP_FAILED)
      return;
  }
  // Only a system that never overcommits refuses, and the old mapping may be gone by then.
  constexpr std::string_view kMessage = "gemm: no memory to move a matrix out of shared memory\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::abort();
}

void Mapping::KeepFromChildren() const { madvise(bytes_.data(), bytes_.size(), MADV_DONTFORK); }

void Mapping::Empty() const { madvise(bytes_.data(), bytes_.size(), MADV_REMOVE); }

void Mapping::CopyPages() const noexcept {
  constexpr size_t kLeastPage = 4096;
  for (size_t at = 0; at < bytes_.size(); at += kLeastPage) {
    // A write that changes nothing, even if another thread writes there just now.
    const std::atomic_ref first(reinterpret_cast<unsigned char&>(bytes_[at]));
    for (unsigned char seen = first; !first.compare_exchange_weak(seen, seen);) {
    }
  }
}

}  // namespace gemm
