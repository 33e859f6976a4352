#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "gemm/view.h"
#include "server/store/buffer.h"

namespace gemm {

/// A stored matrix: a packed view of a buffer that is filled once, by writes or by a job.
/// Thread-safe.
class MatrixEntry {
 public:
  /// The most gaps that writes may leave at one time.
  static constexpr size_t kMostRanges = 4096;

  /// `buffer` is new, or is a job's finished result.
  MatrixEntry(std::string id, const ViewSpec& view, BufferPtr buffer)
      : id_(std::move(id)),
        view_(view),
        buffer_(std::move(buffer)),
        claimed_by_job_(buffer_->state() != Buffer::State::kPending) {}

  const std::string& id() const { return id_; }
  const ViewSpec& view() const { return view_; }
  int64_t size() const { return buffer_->size(); }

  /// Whether a job or a read holds its buffer.
  bool in_use() const { return buffer_.use_count() > 1; }

  /// Copies `data` in, whole or not at all. Each byte is written once, in any order and from any
  /// number of threads; the last one makes the matrix ready.
  void Write(int64_t offset, std::span<const std::byte> data);

  /// Makes a job its producer, which must settle the buffer. Nothing may have been written.
  BufferPtr ClaimAsOutput();

  /// The buffer for a job to read, which may be pending on another job. Throws kNotReady if it
  /// still waits for writes, which might never come.
  BufferPtr AsInput() const;

  /// The buffer, which is ready. Throws kNotReady or kDependencyFailed.
  BufferPtr AsReady() const;

 private:
  void ClaimRange(int64_t begin, int64_t end);

  const std::string id_;
  const ViewSpec view_;
  const BufferPtr buffer_;
  mutable std::mutex mutex_;           // Guards all that follows.
  std::map<int64_t, int64_t> ranges_;  // Begin to end, of what is written or being written.
  int64_t written_ = 0;
  bool claimed_by_job_;
};

}  // namespace gemm
