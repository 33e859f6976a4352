// The pieces that are on their way between the daemon and one client.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "common/matrix/packing.h"
#include "proto/wire/messages.h"
#include "server/store/rings.h"

namespace gemm {

/// A piece, as a connection sends it.
struct Parcel {
  uint64_t tag = 0;
  wire::Piece piece{};
  std::optional<Packer> bytes{};  ///< If `range` of these go with the message.
  ByteRange range{};
  std::shared_ptr<const void> keeper{};  ///< Of those bytes.

  /// The piece's bytes are those at the start of `slot`.
  void Carry(Ring::Slot slot) {
    range = {0, piece.runs.bytes()};
    bytes.emplace(std::span(slot->data, range.count));
    keeper = std::move(slot);
  }
};

/// A connection to the client. No call blocks.
class Outlet {
 public:
  virtual ~Outlet() = default;
  virtual void SendPiece(Parcel parcel) = 0;
  virtual void SendRing(std::shared_ptr<const Descriptor> file, int64_t bytes) = 0;
};

/// The rings that one call's pieces take.
struct Route {
  /// Bounds the pieces that the client has. Unless it is `shared`, they go in messages.
  std::shared_ptr<Ring> transit;
  bool shared = false;
  std::shared_ptr<Ring> pinned{};  ///< For the device. It is `transit`, if that can be.
};

inline Error CallCancelled() { return {ErrorCode::kCancelled, "the call was cancelled"}; }

/// Thread-safe, and no call blocks.
class Courier {
 public:
  /// Gets the bytes of a piece that came in a message, or else why none will come.
  using Answered = std::function<void(Pieces data, const std::optional<Error>&)>;

  /// A ring can be shared only through an outlet that `passes_files`.
  Courier(Rings& rings, Store& store, std::shared_ptr<Outlet> first, bool passes_files);

  /// Another connection, which takes a share of the pieces. False if it can have none.
  bool Add(std::shared_ptr<Outlet> outlet);

  /// The pieces that it has not answered go to the others.
  void Remove(const Outlet& outlet);

  /// Fails all pieces, now and from now on, and lets go of the outlets and the ring.
  void Close();

  /// For a call that moves `bytes`, perhaps to and from a device. Throws kOverloaded if that has no
  /// pinned memory. For one thread at a time.
  Route RouteFor(const Owner& owner, int64_t bytes, bool for_device);

  /// Numbers the piece, and sends it on the connection that has fewest. `slot` is of the transit
  /// ring, and is kept until the client has answered. If that ring is `shared`, the piece lies
  /// there.
  void Send(Parcel parcel, Ring::Slot slot, bool shared, Answered answered);

  /// The client could not map its ring, so this piece goes between its slot and a message.
  void SendWithoutRing(uint64_t number);

  /// The client's answer. A second one for the same piece is ignored.
  void Receive(uint64_t number, bool dropped, Pieces data);

  /// As Port's.
  void WhenCaughtUp(std::function<void()> caught_up);

 private:
  struct Stripe {
    std::shared_ptr<Outlet> outlet;
    int64_t unanswered = 0;
  };

  struct Sent {
    Answered answered;  // First, so that its call ends after the slot is back.
    Parcel parcel;
    Ring::Slot slot;
    bool shared = false;
    const Outlet* on = nullptr;
  };

  static std::optional<Error> Accept(const Sent& sent, Pieces data);
  std::shared_ptr<Ring> SharedRing(const Owner& owner);
  std::shared_ptr<Outlet> AssignLocked(Sent& sent);

  Rings& rings_;
  Store& store_;
  const bool passes_files_;

  // RouteFor's.
  const std::shared_ptr<Ring> window_;
  std::weak_ptr<Ring> private_;
  bool shared_is_pinned_ = false;

  std::mutex mutex_;  // Guards all that follows.
  std::weak_ptr<Ring> shared_;
  std::vector<Stripe> stripes_;  // Empty once it is closed.
  uint64_t last_number_ = 0;
  std::map<uint64_t, Sent> sent_;
  std::multimap<uint64_t, std::function<void()>>
      catching_up_;  // By the last piece that each awaits.
};

}  // namespace gemm
