#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "server/frontend/courier.h"
#include "server/frontend/metrics.h"
#include "server/store/port.h"

namespace gemm {

/// The matrices that a client has lent for one call, and the copies from and to them. Thread-safe
/// after Open, and no call blocks.
class Loan : public std::enable_shared_from_this<Loan> {
 public:
  using Done = Port::Done;

  /// A range of one of the matrices.
  struct Part {
    int matrix = 0;
    ByteRange range;
  };

  /// `call` is kept until the client has answered for all of the pieces.
  Loan(std::shared_ptr<Courier> courier, Stager& stager, Metrics& metrics, uint64_t tag,
       std::shared_ptr<const void> call)
      : call_(std::move(call)),
        courier_(std::move(courier)),
        stager_(stager),
        metrics_(metrics),
        tag_(tag) {}

  /// Comes first, and is as Courier::RouteFor.
  void Open(const Owner& owner, int64_t bytes, bool for_device) {
    route_ = courier_->RouteFor(owner, bytes, for_device);
  }

  /// For a device. `matrix` is its number in pieces.
  PortPtr PortTo(int matrix);

  /// Asks for `parts`, and has `write` take each piece, on several threads. It may throw.
  void Collect(std::vector<Part> parts, std::stop_token stop,
               std::function<void(const Part&, Pieces)> write, Done done);

  /// Sends `range` of `bytes`, which `keeper` keeps, as matrix 0. `delivered` is told the size of
  /// each piece that the client has had.
  void Hand(const Packer& bytes, const ByteRange& range, std::shared_ptr<const void> keeper,
            std::stop_token stop, std::function<void(int64_t)> delivered, Done done);

  /// How many the client gets, of what has been drained or handed to it so far.
  int64_t pieces_to_client() const { return pieces_to_client_; }

 private:
  class LentPort;
  class Pump;

  void Pull(wire::Piece piece, std::function<void(Pieces)> take, Done done);
  void Push(Parcel parcel, Done done);
  void Send(Parcel parcel, Ring::Slot slot, Courier::Answered answered);

  const std::shared_ptr<const void> call_;  // First, so that it goes last.
  const std::shared_ptr<Courier> courier_;
  Stager& stager_;
  Metrics& metrics_;
  const uint64_t tag_;
  Route route_;
  std::atomic<int64_t> pieces_to_client_ = 0;
};

}  // namespace gemm
