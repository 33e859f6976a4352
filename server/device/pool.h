#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "server/device/device.h"

namespace gemm {

/// Keeps freed blocks for reuse, so that a warm job allocates nothing. Thread-safe.
///
/// A block serves only requests of its own size class and is never split, so a small, long-lived
/// matrix cannot tie up a large block. The pool does not refuse: the store's budget does.
class Pool {
 public:
  struct Return {
    Pool* pool = nullptr;
    int64_t bytes = 0;
    void operator()(std::byte* memory) const noexcept;
  };

  /// Returns itself. Drop it only when no operation can still touch it, and before the pool.
  using Block = std::unique_ptr<std::byte, Return>;

  /// Idle blocks are freed where keeping them would take the pool past `capacity`.
  Pool(Allocator& allocator, int64_t capacity) : allocator_(allocator), capacity_(capacity) {}
  ~Pool();

  /// The size of the block that a request for `bytes` gets.
  static int64_t BlockSize(int64_t bytes);

  /// The largest request whose block is no larger than `bytes`.
  static int64_t LargestWithin(int64_t bytes);

  /// The contents are whatever the last user left. Throws what the allocator throws.
  Block Take(int64_t bytes);

  /// The same if a block is idle, and otherwise null. Never blocks.
  Block TakeIdle(int64_t bytes);

  /// Counts `change` more bytes that are held outside the pool, and frees idle blocks to make way.
  void CountOutside(int64_t change);

  /// Bytes taken from the allocator, in use or idle, and those that are held outside.
  int64_t held() const;

 private:
  void FreeIdleAbove(int64_t most_held);

  Allocator& allocator_;
  const int64_t capacity_;
  mutable std::mutex mutex_;  // Guards held_ and idle_.
  int64_t held_ = 0;
  std::multimap<int64_t, std::byte*> idle_;
};

}  // namespace gemm
