#include "client/src/transport/lending.h"

#include <utility>

#include "common/base/text.h"

namespace gemm {

void Tally::Count(const wire::Piece& piece) {
  done_[piece.to_client ? 1 : 0] += piece.runs.bytes();
  transport_ = piece.ring_offset ? Transport::kSharedMemory : Transport::kStream;
  const size_t shown = done_[0] < totals_[0] ? 0 : 1;
  meter_.sending = shown == 0;
  meter_.total = totals_[shown];
  meter_.done = done_[shown].load();
}

Lending::Lending(Sources sources, Sinks sinks, Tally& tally)
    : sources_(std::move(sources)), sinks_(std::move(sinks)), tally_(tally) {
  for (const std::optional<Unpacker>& sink : sinks_) {
    first_touches_.emplace_back(sink ? sink->InPlace() : std::span<std::byte>());
  }
}

int64_t Lending::bytes() const {
  int64_t total = 0;
  for (const std::optional<Packer>& source : sources_) total += source ? source->size() : 0;
  for (const std::optional<Unpacker>& sink : sinks_) total += sink ? sink->size() : 0;
  return total;
}

void Lending::Check(const wire::Piece& piece) const {
  const auto size_in = [&](const auto& matrices) -> int64_t {
    if (piece.matrix < 0 || piece.matrix >= std::ssize(matrices)) return 0;
    const auto& matrix = matrices[piece.matrix];
    return matrix ? matrix->size() : 0;
  };
  const int64_t size = piece.to_client ? size_in(sinks_) : size_in(sources_);
  if (piece.runs.FitIn(size) && (piece.ring_offset || piece.runs.bytes() <= wire::kMaxInlineBytes))
    return;
  Fail(ErrorCode::kInternal, "gemmd named a piece that lies outside the call's matrices");
}

bool Lending::Read(const wire::Piece& piece, std::byte* to) {
  const std::shared_lock copying(copying_);
  if (ended_) return false;
  sources_[piece.matrix].value().Read(piece.runs, to);
  tally_.Count(piece);
  return true;
}

bool Lending::Write(const wire::Piece& piece, Pieces data) {
  const std::shared_lock copying(copying_);
  if (ended_) return false;
  std::unique_lock lock(mutex_);
  if (!begun_.insert(piece.number).second) return true;  // Its first connection broke.
  lock.unlock();
  first_touches_[piece.matrix].Cover(piece.runs.offset, piece.runs.end());
  sinks_[piece.matrix].value().Write(piece.runs, data);
  tally_.Count(piece);
  return true;
}

void Lending::Confirm(const wire::Piece& piece) {
  std::unique_lock lock(mutex_);
  if (piece.to_client && begun_.contains(piece.number)) {
    confirmed_.insert(piece.number);
    written_[piece.runs.offset] = piece.runs.end();
  }
  TellIfConfirmed(lock);
}

void Lending::WhenConfirmed(int64_t pieces, std::function<void()> done) {
  std::unique_lock lock(mutex_);
  expected_ = pieces;
  if (!ended_) when_confirmed_ = std::move(done);
  TellIfConfirmed(lock);
}

void Lending::TellIfConfirmed(std::unique_lock<std::mutex>& lock) {
  if (!when_confirmed_ || std::ssize(confirmed_) < expected_) return;
  const std::function<void()> done = std::exchange(when_confirmed_, nullptr);
  lock.unlock();
  done();
}

void Lending::End() {
  ended_ = true;
  const std::lock_guard copying(copying_);
  const std::lock_guard lock(mutex_);
  when_confirmed_ = nullptr;
}

int64_t Lending::WrittenUpTo(int64_t offset) const {
  const std::lock_guard lock(mutex_);
  for (auto next = written_.find(offset); next != written_.end() && next->first == offset; ++next) {
    offset = next->second;
  }
  return offset;
}

}  // namespace gemm
