#include "server/store/matrix_entry.h"

#include <algorithm>
#include <iterator>

#include "common/text.h"

namespace gemm {

void MatrixEntry::Write(int64_t offset, std::span<const std::byte> data) {
  const int64_t bytes = std::ssize(data);
  if (offset < 0 || offset > size() - bytes) {
    Refuse("matrix ", id_, ": a chunk of ", bytes, " bytes at offset ", offset,
           " does not lie inside its ", size(), " bytes");
  }
  if (bytes == 0) return;
  ClaimRange(offset, offset + bytes);
  std::ranges::copy(data, buffer_->data() + offset);
  const std::lock_guard lock(mutex_);
  written_ += bytes;
  if (written_ == size()) buffer_->Settle();  // Nobody waits on it: see AsInput.
}

void MatrixEntry::ClaimRange(int64_t begin, int64_t end) {
  const std::lock_guard lock(mutex_);
  if (claimed_by_job_) Refuse("matrix ", id_, " is a product's output, and cannot be written");
  const auto next = ranges_.upper_bound(begin);
  const auto previous = next == ranges_.begin() ? ranges_.end() : std::prev(next);
  const bool has_previous = previous != ranges_.end();
  const bool has_next = next != ranges_.end();
  if ((has_previous && previous->second > begin) || (has_next && next->first < end)) {
    Refuse("matrix ", id_, ": some of bytes ", begin, " to ", end,
           " were written before, and each may be written only once");
  }
  const bool joins_previous = has_previous && previous->second == begin;
  const bool joins_next = has_next && next->first == end;
  if (!joins_previous && !joins_next && ranges_.size() == kMostRanges) {
    Refuse("matrix ", id_, ": its chunks form more than ", kMostRanges,
           " separate ranges; write them more nearly in order");
  }
  if (joins_next) end = ranges_.extract(next).mapped();
  ranges_[joins_previous ? previous->first : begin] = end;
}

BufferPtr MatrixEntry::ClaimAsOutput() {
  const std::lock_guard lock(mutex_);
  if (buffer_->state() == Buffer::State::kFailed) {
    Refuse("the output: matrix ", id_, " was used up by a product that failed (",
           buffer_->failure().what(), "); create another");
  }
  if (claimed_by_job_ || !ranges_.empty()) {
    Refuse("the output: matrix ", id_, " has been filled before, and matrices never change");
  }
  claimed_by_job_ = true;
  return buffer_;
}

BufferPtr MatrixEntry::AsInput() const {
  const std::lock_guard lock(mutex_);
  if (!claimed_by_job_ && written_ < size()) {
    Fail(ErrorCode::kNotReady, "matrix ", id_, ": only ", written_, " of its ", size(),
         " bytes have been written");
  }
  return buffer_;
}

BufferPtr MatrixEntry::AsReady() const {
  BufferPtr buffer = AsInput();
  const Buffer::State state = buffer->state();
  if (state == Buffer::State::kFailed) {
    Fail(ErrorCode::kDependencyFailed, "matrix ", id_,
         ": the product that was to fill it failed: ", buffer->failure().what());
  }
  if (state == Buffer::State::kPending && size() > 0) {
    Fail(ErrorCode::kNotReady, "matrix ", id_, " is still being computed");
  }
  return buffer;
}

}  // namespace gemm
