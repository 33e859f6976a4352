#include "server/frontend/courier.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"

namespace gemm {
namespace {

// Less goes faster in messages than a new ring is handed over.
constexpr int64_t kLeastForARing = 64 * kKiB;

constexpr size_t kMostStripes = 64;

std::shared_ptr<Ring> IfSound(const std::weak_ptr<Ring>& kept) {
  const std::shared_ptr<Ring> ring = kept.lock();
  return ring && !ring->broken() ? ring : nullptr;
}

}  // namespace

Courier::Courier(Rings& rings, Store& store, std::shared_ptr<Outlet> first, bool passes_files)
    : rings_(rings),
      store_(store),
      passes_files_(passes_files),
      window_(Rings::NewWindow()),
      stripes_{{std::move(first)}} {}

bool Courier::Add(std::shared_ptr<Outlet> outlet) {
  const std::lock_guard lock(mutex_);
  if (passes_files_ || stripes_.empty() || stripes_.size() == kMostStripes) return false;
  stripes_.push_back({std::move(outlet)});
  return true;
}

void Courier::Remove(const Outlet& outlet) {
  std::vector<std::pair<std::shared_ptr<Outlet>, Parcel>> again;
  std::unique_lock lock(mutex_);
  std::erase_if(stripes_, [&](const Stripe& stripe) { return stripe.outlet.get() == &outlet; });
  for (auto& [number, sent] : sent_) {
    if (sent.on == &outlet) again.emplace_back(AssignLocked(sent), sent.parcel);
  }
  lock.unlock();
  for (auto& [other, parcel] : again) other->SendPiece(std::move(parcel));
}

void Courier::Close() {
  std::unique_lock lock(mutex_);
  const auto stripes = std::exchange(stripes_, {});
  auto sent = std::exchange(sent_, {});
  const auto catching_up = std::exchange(catching_up_, {});
  const std::shared_ptr<Ring> shared = shared_.lock();
  lock.unlock();
  rings_.Release(shared);
  for (const auto& [number, piece] : sent) piece.answered({}, CallCancelled());
  sent.clear();
  for (const auto& [number, caught_up] : catching_up) caught_up();
}

Route Courier::RouteFor(const Owner& owner, int64_t bytes, bool for_device) {
  Route route{bytes >= kLeastForARing ? SharedRing(owner) : nullptr};
  route.shared = route.transit != nullptr;
  if (!route.shared) route.transit = window_;
  if (!for_device) return route;
  const bool serves_device = route.shared && shared_is_pinned_ && !route.transit->unpinned();
  route.pinned = serves_device ? route.transit : IfSound(private_);
  if (!route.pinned) private_ = route.pinned = rings_.TakePrivate(owner);
  return route;
}

// Null if the client has to do without.
std::shared_ptr<Ring> Courier::SharedRing(const Owner& owner) {
  std::unique_lock lock(mutex_);
  if (!passes_files_ || stripes_.empty()) return nullptr;
  const std::weak_ptr<Ring> before = shared_;
  const std::shared_ptr<Outlet> outlet = stripes_.front().outlet;
  lock.unlock();
  if (std::shared_ptr<Ring> ring = before.lock()) return ring;
  try {
    Rings::Shared fresh = rings_.TakeShared(owner);
    shared_is_pinned_ = fresh.pinned;
    outlet->SendRing(std::move(fresh.file), fresh.bytes);
    lock.lock();
    shared_ = fresh.ring;
    return fresh.ring;
  } catch (const Error&) {
    store_.CountSharingRefusal();
    return nullptr;
  }
}

void Courier::Send(Parcel parcel, Ring::Slot slot, bool shared, Answered answered) {
  std::unique_lock lock(mutex_);
  if (stripes_.empty()) {
    lock.unlock();
    answered({}, CallCancelled());
    return;
  }
  parcel.piece.number = ++last_number_;
  if (shared) parcel.piece.ring_offset = slot->offset;
  const std::shared_ptr<Outlet> outlet =
      AssignLocked(sent_[last_number_] = {std::move(answered), parcel, std::move(slot), shared});
  lock.unlock();
  outlet->SendPiece(std::move(parcel));
}

void Courier::SendWithoutRing(uint64_t number) {
  std::unique_lock lock(mutex_);
  const auto found = sent_.find(number);
  if (found == sent_.end() || !found->second.parcel.piece.ring_offset) return;
  Sent& sent = found->second;
  sent.parcel.piece.ring_offset.reset();
  if (sent.parcel.piece.to_client) sent.parcel.Carry(sent.slot);
  const std::shared_ptr<Outlet> outlet = stripes_.front().outlet;
  Parcel again = sent.parcel;
  lock.unlock();
  outlet->SendPiece(std::move(again));
}

// The first comes last among equals, since it carries the calls as well.
std::shared_ptr<Outlet> Courier::AssignLocked(Sent& sent) {
  Stripe& least =
      *std::ranges::min_element(stripes_.rbegin(), stripes_.rend(), {}, &Stripe::unanswered);
  ++least.unanswered;
  sent.on = least.outlet.get();
  return least.outlet;
}

void Courier::Receive(uint64_t number, bool dropped, Pieces data) {
  std::unique_lock lock(mutex_);
  const auto sent = sent_.extract(number);
  if (!sent) return;
  for (Stripe& stripe : stripes_)
    stripe.unanswered -= stripe.outlet.get() == sent.mapped().on ? 1 : 0;
  std::vector<std::function<void()>> caught_up;
  while (!catching_up_.empty() &&
         (sent_.empty() || catching_up_.begin()->first < sent_.begin()->first)) {
    caught_up.push_back(std::move(catching_up_.extract(catching_up_.begin()).mapped()));
  }
  lock.unlock();
  sent.mapped().answered(data, dropped ? CallCancelled() : Accept(sent.mapped(), data));
  for (const auto& go_on : caught_up) go_on();
}

std::optional<Error> Courier::Accept(const Sent& sent, Pieces data) {
  const wire::Piece& piece = sent.parcel.piece;
  const int64_t expected = piece.to_client || piece.ring_offset ? 0 : piece.runs.bytes();
  if (SizeOf(data) != expected) {
    return Error(ErrorCode::kInvalidArgument,
                 Cat("a piece came with ", SizeOf(data), " bytes, but must have ", expected));
  }
  if (sent.shared) Concatenate(data, sent.slot->data);
  return std::nullopt;
}

void Courier::WhenCaughtUp(std::function<void()> caught_up) {
  std::unique_lock lock(mutex_);
  if (!sent_.empty()) {
    catching_up_.emplace(last_number_, std::move(caught_up));
    return;
  }
  lock.unlock();
  caught_up();
}

}  // namespace gemm
