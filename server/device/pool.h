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
/// A block is split only for what is soon returned, so a small, long-lived matrix cannot tie up a
/// large block. The pool does not refuse: the store's budget does.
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

  /// Like TakeIdle, but a part of a larger block will do, unless the request is small. The blocks
  /// that are split come to at most `most_split` bytes.
  Block TakePart(int64_t bytes, int64_t most_split);

  /// Frees idle blocks until it holds no more than that, or has none.
  void FreeIdleAbove(int64_t most_held);

  /// The idle bytes in blocks that are split, which cannot be freed.
  int64_t stranded() const;

  /// Bytes taken from the allocator, in use or idle.
  int64_t held() const;

 private:
  struct Split {
    int64_t bytes = 0;
    std::map<std::byte*, int64_t> holes;
  };

  void Put(std::byte* memory, int64_t bytes);

  Allocator& allocator_;
  const int64_t capacity_;
  mutable std::mutex mutex_;  // Guards all that follows.
  int64_t held_ = 0;
  std::multimap<int64_t, std::byte*> idle_;
  std::map<std::byte*, Split> split_;
};

}  // namespace gemm
