#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/os/address.h"
#include "common/os/frame_socket.h"
#include "common/os/mapping.h"
#include "proto/wire/convert.h"
#include "tests/support/ints.h"

namespace gemm::test {

/// Speaks the local protocol a message at a time, for one product at a time whose matrices are all
/// lent. Its calls block, and throw Error.
class ManualClient {
 public:
  explicit ManualClient(const Address& address);

  /// The operands must last until the product has ended.
  void Begin(const Ints& a, const Ints& b);
  void Cancel();

  /// Nothing once the product has been answered, and all of its pieces have come. Throws its Error.
  std::optional<wire::Piece> NextPiece();

  /// Copies the piece, and tells the daemon. One that comes in a message must be the latest.
  void Serve(const wire::Piece& piece);
  void ServeNext(int count);

  /// Tells the daemon that `piece` is done, with `data`, and copies nothing.
  void Answer(const wire::Piece& piece, std::span<const std::byte> data = {});

  /// Serves all the pieces that are left.
  Ints Finish();

  /// Returns when the daemon has read all that was sent.
  void Ping();

  /// Empty until a piece has come, or if the daemon shares none.
  std::span<std::byte> ring() const { return ring_ ? ring_->bytes() : std::span<std::byte>(); }

 private:
  void Send(v1::MultiplyStreamRequest request, uint64_t tag);
  v1::MultiplyStreamResponse Receive();

  FrameSocket socket_;
  std::string session_;
  std::unique_ptr<Mapping> ring_;
  std::vector<std::byte> data_;
  std::deque<wire::Piece> unseen_;

  uint64_t tag_ = 0;
  std::vector<const Ints*> operands_;
  Ints result_;
  int64_t result_pieces_ = 0;
  std::optional<v1::MultiplyStreamResponse> answer_;
};

}  // namespace gemm::test
