#include "server/store/matrix_entry.h"

#include <algorithm>
#include <cstring>
#include <iterator>

#include "common/base/text.h"

namespace gemm {

// The data folder keeps hashes of these, so each run has others.
size_t MatrixEntry::NewSerial() {
  static std::atomic<size_t> last = RandomNumber();
  return ++last;
}

void MatrixEntry::Write(int64_t offset, Pieces data) {
  const int64_t bytes = SizeOf(data);
  if (offset < 0 || offset > size() - bytes) {
    Refuse("a chunk of ", bytes, " bytes at offset ", offset, " does not lie inside its ", size(),
           " bytes");
  }
  if (bytes == 0 || TryWriteFresh({offset, bytes}, data)) return;
  std::vector<std::byte> joined;
  for (const auto piece : data) joined.insert(joined.end(), piece.begin(), piece.end());
  WriteAgain(offset, joined);
}

// Any number of these copy at once.
bool MatrixEntry::TryWriteFresh(const ByteRange& range, Pieces data) {
  const std::shared_lock copying(copying_);
  std::unique_lock lock(mutex_);
  if (claimed_by_job_) Refuse("it is a product's output, and cannot be written");
  CheckSoundLocked();
  if (GapsLocked(range.offset, range.end()) != std::vector{range}) return false;
  ClaimLocked(range);
  lock.unlock();
  const std::optional<Error> failure = Copy(range.offset, data);
  lock.lock();
  CountLocked(range.count, failure);
  return true;
}

// A stream that broke may still deliver chunks after its successor has begun to send them again.
void MatrixEntry::WriteAgain(int64_t offset, std::span<const std::byte> data) {
  const int64_t end = offset + std::ssize(data);
  const std::lock_guard copying(copying_);
  const std::lock_guard lock(mutex_);
  CheckSoundLocked();
  const std::vector<ByteRange> gaps = GapsLocked(offset, end);
  const auto check_same = [&](int64_t from, int64_t to) {
    if (std::memcmp(buffer_->data() + from, data.data() + (from - offset), to - from) != 0) {
      Refuse("some of bytes ", from, " to ", to,
             " were written before with other values, and matrices never change");
    }
  };
  int64_t checked = offset;
  for (const ByteRange& gap : gaps) check_same(std::exchange(checked, gap.end()), gap.offset);
  check_same(checked, end);
  for (const ByteRange& gap : gaps) {
    ClaimLocked(gap);  // It touches a written range, so it adds none.
    const std::span<const std::byte> part = data.subspan(gap.offset - offset, gap.count);
    CountLocked(gap.count, Copy(gap.offset, {&part, 1}));
  }
}

std::optional<Error> MatrixEntry::Copy(int64_t offset, Pieces data) {
  DataFile* const file = buffer_->file();
  if (file != nullptr) return FailureOf([&] { file->Write(offset, data); });
  Concatenate(data, buffer_->data() + offset);
  return std::nullopt;
}

// A write that has failed has spoiled the matrix.
void MatrixEntry::CheckSoundLocked() const {
  if (!claimed_by_job_ && buffer_->state() == Buffer::State::kFailed) throw buffer_->failure();
}

Receipt MatrixEntry::WhenFilled() const {
  const std::lock_guard lock(mutex_);
  const bool filled = written_ == size() && written_ > 0;
  return filled || (!claimed_by_job_ && buffer_->state() == Buffer::State::kFailed) ? buffer_
                                                                                    : nullptr;
}

bool MatrixEntry::AwaitsBytes() const {
  const std::lock_guard lock(mutex_);
  return !claimed_by_job_ && written_ < size();
}

std::vector<ByteRange> MatrixEntry::Missing() const {
  const std::lock_guard copying(copying_);
  const std::lock_guard lock(mutex_);
  return claimed_by_job_ ? std::vector<ByteRange>() : GapsLocked(0, size());
}

std::vector<ByteRange> MatrixEntry::GapsLocked(int64_t begin, int64_t end) const {
  std::vector<ByteRange> gaps;
  auto next = ranges_.upper_bound(begin);
  if (next != ranges_.begin()) begin = std::max(begin, std::prev(next)->second);
  for (; next != ranges_.end() && next->first < end; begin = (next++)->second) {
    gaps.push_back({begin, next->first - begin});
  }
  if (begin < end) gaps.push_back({begin, end - begin});
  return gaps;
}

void MatrixEntry::ClaimLocked(const ByteRange& gap) {
  const auto next = ranges_.upper_bound(gap.offset);
  const bool joins_previous = next != ranges_.begin() && std::prev(next)->second == gap.offset;
  const bool joins_next = next != ranges_.end() && next->first == gap.end();
  if (!joins_previous && !joins_next && ranges_.size() == kMostRanges) {
    Refuse("its chunks form more than ", kMostRanges,
           " separate ranges; write them more nearly in order");
  }
  const int64_t begin = joins_previous ? std::prev(next)->first : gap.offset;
  const int64_t end = joins_next ? ranges_.extract(next).mapped() : gap.end();
  ranges_[begin] = end;
}

// It settles under the lock, so that whoever sees nothing missing also sees its name bound.
void MatrixEntry::CountLocked(int64_t bytes, const std::optional<Error>& failure) {
  if (failure && buffer_->state() == Buffer::State::kPending) buffer_->Settle(failure);
  CheckSoundLocked();
  written_ += bytes;
  if (written_ < size()) return;
  if (filled_) {
    std::exchange(filled_, nullptr)();
    return;
  }
  buffer_->Settle();
  if (buffer_->reusable()) buffer_->delivery().Finish();  // Otherwise its product is still to come.
}

size_t MatrixEntry::Identity() const {
  if (const DataFile* file = buffer_->file()) return std::hash<std::string>()(file->id());
  std::unique_lock lock(mutex_);
  if (buffer_->reusable() || claimed_by_job_ || written_ < size()) return serial_;
  lock.unlock();
  return HashOf(Packer(View({buffer_->data(), static_cast<size_t>(size())}, view_)));
}

BufferPtr MatrixEntry::ClaimAsOutput() {
  const std::lock_guard lock(mutex_);
  if (buffer_->state() == Buffer::State::kFailed) {
    Fail(ErrorCode::kOutputUsedUp, "it was used up by a product that failed (",
         buffer_->failure().what(), "); create another");
  }
  if (claimed_by_job_ || !ranges_.empty()) {
    Refuse("it has been filled before, and matrices never change");
  }
  claimed_by_job_ = true;
  return buffer_;
}

BufferPtr MatrixEntry::AsInput() const {
  const std::lock_guard lock(mutex_);
  CheckSoundLocked();
  if (!claimed_by_job_ && written_ < size()) {
    Fail(ErrorCode::kNotReady, "only ", written_, " of its ", size(), " bytes have been written");
  }
  return buffer_;
}

}  // namespace gemm
