#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/matrix/packing.h"
#include "common/os/random.h"
#include "gemm/view.h"
#include "server/store/buffer.h"

namespace gemm {

/// A stored matrix: a packed view of a buffer that is filled once, by writes or by a job. Ids, a
/// name and a job may all refer to it, and it lasts as long as any does. Thread-safe.
class MatrixEntry {
 public:
  /// The most gaps that writes may leave at one time.
  static constexpr size_t kMostRanges = 4096;

  /// `buffer` is new, or has settled for good.
  MatrixEntry(const ViewSpec& view, ArrayShape array_shape, BufferPtr buffer,
              std::string shared_by = "")
      : view_(view),
        array_shape_(std::move(array_shape)),
        buffer_(std::move(buffer)),
        shared_by_(std::move(shared_by)),
        claimed_by_job_(buffer_->state() != Buffer::State::kPending) {}

  const ViewSpec& view() const { return view_; }
  const ArrayShape& array_shape() const { return array_shape_; }
  int64_t size() const { return buffer_->size(); }

  /// The caller who lets all others read it; empty if it is private.
  const std::string& shared_by() const { return shared_by_; }

  /// It takes `name` when it has been filled. If writes do that, the last calls `filled`, under the
  /// entry's lock and in place of settling the buffer. Call this before any other thread has it.
  void SetName(std::string name, std::function<void()> filled) {
    name_ = std::move(name);
    filled_ = std::move(filled);
  }
  const std::string& name() const { return name_; }

  /// To look at its state, which takes no lock of the entry's.
  Buffer& buffer() const { return *buffer_; }

  /// Whether a job or a read holds its buffer.
  bool in_use() const { return buffer_.use_count() > 1; }

  /// Copies `data` in, whole or not at all, in any order and from any number of threads. Bytes that
  /// were written before must be the same. The last byte makes the matrix ready.
  void Write(int64_t offset, Pieces data);
  void Write(int64_t offset, std::span<const std::byte> data) { Write(offset, Pieces(&data, 1)); }

  /// Once writes have filled it, its buffer, which settles when it has been saved. Otherwise null.
  Receipt WhenFilled() const;

  /// Whether it is neither filled nor a job's to fill.
  bool AwaitsBytes() const;

  /// What writes have yet to fill, in order.
  std::vector<ByteRange> Missing() const;

  /// Differs from that of any other matrix; but one that was written for a single use has the
  /// HashOf its bytes, so that it is known when it is sent again.
  size_t Identity() const;

  /// Makes a job its producer, which must settle the buffer. Nothing may have been written.
  BufferPtr ClaimAsOutput();

  /// The buffer, which may be pending on a job, or may have failed; if it is empty, it may be
  /// pending for good. Throws kNotReady if it still waits for writes, which might never come.
  BufferPtr AsInput() const;

 private:
  bool TryWriteFresh(const ByteRange& range, Pieces data);
  void WriteAgain(int64_t offset, std::span<const std::byte> data);
  std::vector<ByteRange> GapsLocked(int64_t begin, int64_t end) const;
  void ClaimLocked(const ByteRange& gap);
  std::optional<Error> Copy(int64_t offset, Pieces data);
  void CountLocked(int64_t bytes, const std::optional<Error>& failure);
  void CheckSoundLocked() const;

  static size_t NewSerial();

  const size_t serial_ = NewSerial();
  const ViewSpec view_;
  const ArrayShape array_shape_;
  const BufferPtr buffer_;
  const std::string shared_by_;
  std::string name_;
  std::function<void()> filled_;
  // Shared from claiming a range until it is filled. Taken before mutex_.
  mutable std::shared_mutex copying_;
  mutable std::mutex mutex_;           // Guards all that follows.
  std::map<int64_t, int64_t> ranges_;  // Begin to end, of what is written or being written.
  int64_t written_ = 0;
  bool claimed_by_job_;
};

using MatrixPtr = std::shared_ptr<MatrixEntry>;

}  // namespace gemm
