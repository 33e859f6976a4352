#include "client/src/transport/local/local_carrier.h"

#include <sys/socket.h>

#include <set>
#include <thread>
#include <vector>

#include "common/os/fork.h"
#include "common/os/frame_socket.h"
#include "common/os/mapping.h"
#include "common/os/parallel.h"
#include "common/os/process_limits.h"
#include "common/os/unix_socket.h"
#include "proto/wire/convert.h"

namespace gemm {
namespace {

// Copies between the caller's memory and `from` or `to`, and tells the daemon.
void CopyPiece(FrameSocket& socket, Lending* lending, const wire::Piece& piece,
               std::span<const std::byte> from, std::span<std::byte> to) {
  const bool copied = lending != nullptr && (piece.to_client ? lending->Write(piece, {&from, 1})
                                                             : lending->Read(piece, to.data()));
  const std::optional<bool> sent =
      socket.Send(wire::DoneWith(piece, !copied).SerializeAsString(),
                  copied && !piece.ring_offset ? to : std::span<std::byte>());
  // The daemon empties a ring after it has ended the connection, so that must outlast the copy.
  if (copied && (sent ? *sent : !socket.HasEnded())) lending->Confirm(piece);
}

class LocalCarrier final : public Carrier {
 public:
  LocalCarrier(Descriptor socket, CarrierOptions options, Receiver& receiver)
      : options_(std::move(options)),
        receiver_(receiver),
        socket_(std::make_shared<FrameSocket>(std::move(socket), wire::kMaxDataMessageBytes)),
        // A child that kept the socket would hide its parent's death from the daemon.
        in_child_([this] { socket_->Close(); }),
        reader_(StartThread([this] { Read(); })) {}

  ~LocalCarrier() override { socket_->Shutdown(); }

  void Send(v1::MultiplyStreamRequest request) override {
    if (request.has_open_session()) request.set_token(options_.credentials.token);
    if (socket_->Send(request.SerializeAsString(), {}) == false && HasEnded()) ReportEnd();
  }

  // The copy threads start while the daemon admits the call.
  void Expect(int64_t bytes) override {
    if (bytes > wire::kMaxInlineBytes) PostCopy([] {});
  }

  void Break() override { socket_->Shutdown(); }
  bool HasEnded() const override { return socket_->WasClosedByProgram(); }

 private:
  void ReportEnd() { receiver_.OnLost(options_.Loss(heard_, "the connection ended")); }

  void Read() {
    try {
      while (std::optional<FrameSocket::Frame> frame = socket_->Receive()) Take(*frame);
      ReportEnd();
    } catch (const std::exception&) {
      receiver_.OnLost(CurrentError());
    }
    socket_->Shutdown();
    ring_.reset();
  }

  void Take(FrameSocket::Frame& frame) {
    v1::MultiplyStreamResponse message;
    if (!message.ParseFromArray(frame.head.data(), static_cast<int>(frame.head.size()))) {
      Fail(ErrorCode::kInternal, "gemmd sent a message that is not valid");
    }
    heard_ = true;
    if (message.has_piece()) {
      TakePiece(receiver_.LendingOf(message.tag()), wire::FromProto(message.piece()), frame.data);
    } else if (message.has_ring_bytes()) {
      TakeRing(frame.file, message.ring_bytes());
    } else {
      receiver_.OnAnswer(std::move(message), std::move(frame.file));
    }
  }

  // A process that has no descriptor or no address space to spare does without.
  void TakeRing(const Descriptor& file, int64_t bytes) {
    ring_.reset();
    used_slots_.clear();
    try {
      if (file) ring_ = std::make_shared<Mapping>(file, bytes);
    } catch (const Error&) {
      return;
    }
    if (ring_) ring_->KeepFromChildren();
  }

  void TakePiece(const std::shared_ptr<Lending>& lending, const wire::Piece& piece,
                 std::span<const std::byte> data) {
    if (!lending) {
      CopyPiece(*socket_, nullptr, piece, {}, {});
      return;
    }
    lending->Check(piece);
    const int64_t bytes = piece.runs.bytes();
    if (!piece.ring_offset) {
      if (piece.to_client && std::ssize(data) != bytes)
        Fail(ErrorCode::kInternal, "gemmd cut a piece short");
      std::vector<std::byte> packed(piece.to_client ? 0 : bytes);
      CopyPiece(*socket_, lending.get(), piece, data, packed);
      return;
    }
    if (!ring_) {
      v1::MultiplyStreamRequest answer = wire::DoneWith(piece, false);
      answer.mutable_piece_done()->set_no_ring(true);
      Send(std::move(answer));
      return;
    }
    if (!ByteRuns::Of({*piece.ring_offset, bytes}).FitIn(std::ssize(ring_->bytes()))) {
      Fail(ErrorCode::kInternal, "gemmd named a piece that lies outside the ring");
    }
    PostCopy([socket = socket_, ring = ring_, lending, piece,
              is_new = used_slots_.insert(*piece.ring_offset).second,
              slot = ring_->bytes().subspan(*piece.ring_offset, bytes)] {
      if (is_new) Mapping::Populate(slot);
      CopyPiece(*socket, lending.get(), piece, slot, slot);
    });
  }

  const CarrierOptions options_;
  Receiver& receiver_;
  const std::shared_ptr<FrameSocket> socket_;
  const ForkHook in_child_;
  std::atomic<bool> heard_ = false;
  std::shared_ptr<const Mapping> ring_;  // The reader's, like the next.
  std::set<int64_t> used_slots_;
  std::jthread reader_;
};

}  // namespace

std::unique_ptr<Carrier> OpenLocalCarrier(const CarrierOptions& options, Receiver& receiver) {
  if (!options.address.is_unix()) return nullptr;
  // It lies beside the socket itself, and not beside a link to that.
  std::error_code error;
  Address real = options.address;
  if (std::filesystem::is_symlink(real.socket, error)) {
    real.socket = std::filesystem::canonical(real.socket, error);
  }
  const auto connect = [&] { return ConnectTo(real.LocalPath(), SOCK_STREAM | SOCK_NONBLOCK); };
  Descriptor socket = connect();
  // A daemon that is starting may have made both of its sockets since then.
  if (!socket && real.IsClaimed() && real.HasListener()) socket = connect();
  if (!socket) return nullptr;
  return std::make_unique<LocalCarrier>(std::move(socket), options, receiver);
}

}  // namespace gemm
