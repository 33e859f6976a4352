// Large blocks of ordinary memory, in huge pages where the system has them: a fault for each small
// page would take longer than filling the block does.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace gemm {

/// At least `bytes`, or nothing if the system refuses. The pages come when they are first touched.
std::span<std::byte> MapPages(int64_t bytes);

/// The same, with as many as it needs of the pages of `block`, which is gone in any case.
std::span<std::byte> RemapPages(std::span<std::byte> block, int64_t bytes);

/// `block` may have the size that was asked for.
void UnmapPages(std::span<std::byte> block) noexcept;

/// Has one thread take the fault for each huge page of some memory. Threads that first write the
/// same page at once would each get and clear one, of which all but one are thrown away.
/// Thread-safe.
class FirstTouch {
 public:
  explicit FirstTouch(std::span<std::byte> memory);

  /// Returns when bytes `begin` to `end` may be written. Their values stay.
  void Cover(int64_t begin, int64_t end);

 private:
  enum State : int { kUntouched, kTouching, kTouched };

  void TouchIfNew(size_t page);

  const std::span<std::byte> memory_;
  const size_t skipped_;  // Of the first page.
  std::vector<std::atomic<State>> pages_;
};

}  // namespace gemm
