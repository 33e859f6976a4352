#include "client/src/staging.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

// The least range that has all elements of `view`, which lies in `use`'s region and is not empty.
std::optional<wire::ViewInRegion> Locate(const View& view, const SharedMemory::Use& use) {
  const int64_t size = SizeOf(view.spec().type);
  const int64_t base = view.bytes().data() - use.bytes().data();
  if (base % size != 0) return std::nullopt;
  const int64_t first = base + (view.spec().offset * size);
  const int64_t begin = RoundDown(first, RegionRange::kAlignment);
  const int64_t end = base + (CheckView("the matrix", view.spec()).End() * size);
  wire::ViewInRegion place{{use.id(), {begin, end - begin}}, view.spec()};
  place.view.offset = (first - begin) / size;
  return place;
}

bool IsEmpty(const View& view) { return PackedBytes("the matrix", view.spec()) == 0; }

[[noreturn]] void FailAsLost() {
  Fail(ErrorCode::kUnavailable, "lost the memory that was shared with gemmd");
}

}  // namespace

std::optional<wire::ViewInRegion> Staging::InputInPlace(const View& view, bool call_waits) {
  std::optional<Use> use = IsEmpty(view) ? std::nullopt : memory_->Find(view.bytes(), call_waits);
  std::optional<wire::ViewInRegion> place = use ? Locate(view, *use) : std::nullopt;
  if (!place) return std::nullopt;
  uses_.push_back(std::move(*use));
  inputs_.push_back(place->range);
  return place;
}

std::optional<wire::ViewInRegion> Staging::OutputInPlace(const View& view) {
  std::optional<Use> use = IsEmpty(view) ? std::nullopt : memory_->Find(view.bytes(), false);
  std::optional<wire::ViewInRegion> place = use ? Locate(view, *use) : std::nullopt;
  const auto overlaps = [&](const RegionRange& input) { return input.Overlaps(place->range); };
  if (!place || std::ranges::any_of(inputs_, overlaps)) return std::nullopt;
  output_ = &uses_.emplace_back(std::move(*use));
  output_in_place_ = true;
  return place;
}

std::optional<wire::ViewInRegion> Staging::RoomForInput(const View& view) {
  std::optional<wire::ViewInRegion> room = Room(PackedSpec(view.spec()));
  if (room) copies_.emplace_back(Packer(view), uses_.back().bytes().first(room->range.bytes.count));
  return room;
}

std::optional<wire::ViewInRegion> Staging::RoomForResult(const ViewSpec& packed) {
  std::optional<wire::ViewInRegion> room = Room(packed);
  if (room) output_ = &uses_.back();
  return room;
}

std::optional<wire::ViewInRegion> Staging::Room(const ViewSpec& packed) {
  const int64_t bytes = PackedBytes("the matrix", packed);
  std::optional<Use> use = memory_->Take(bytes);
  if (!use) return std::nullopt;
  return wire::ViewInRegion{{uses_.emplace_back(std::move(*use)).id(), {0, bytes}}, packed};
}

void Staging::DropRoom() {
  copies_.clear();
  if (!output_in_place_) output_ = nullptr;
  while (uses_.size() > inputs_.size() + (output_in_place_ ? 1 : 0)) uses_.pop_back();
}

void Staging::Fill() const {
  for (const auto& [from, to] : copies_) from.Read(0, to);
}

void Staging::Begin() { SetState(Use::State::kUnknown); }

void Staging::Failed(const Link& link, const Error& error) {
  // The daemon may have closed the regions' connection alone, as when it revokes a token.
  if (error.code() == ErrorCode::kNotFound && !empty()) memory_->Ping();
  const bool lost = !intact();
  unanswered_ = unanswered_ || !link.alive();
  SetState(Use::State::kLent);
  // Only a job that was stopped is answered before its steps are over.
  const bool stopped =
      error.code() == ErrorCode::kCancelled || error.code() == ErrorCode::kDeadlineExceeded;
  for (Use& use : uses_) {
    if (unanswered_ || (stopped && output_in_place_ && &use == output_)) use.Secure();
  }
  if (lost && error.code() == ErrorCode::kNotFound) FailAsLost();
}

void Staging::Succeeded(bool submits) {
  SetState(submits ? Use::State::kLent : Use::State::kDone);
  if (output_ != nullptr && !output_->shared()) FailAsLost();
}

void Staging::SetState(Use::State state) {
  for (Use& use : uses_) use.set_state(unanswered_ ? Use::State::kUnknown : state);
}

}  // namespace gemm
