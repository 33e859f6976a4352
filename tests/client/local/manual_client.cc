#include "tests/client/local/manual_client.h"

#include <sys/socket.h>

#include "common/base/text.h"
#include "common/matrix/packing.h"
#include "common/os/unix_socket.h"

namespace gemm::test {

ManualClient::ManualClient(const Address& address)
    : socket_(ConnectTo(address.LocalPath(), SOCK_STREAM), wire::kMaxDataMessageBytes) {
  v1::MultiplyStreamRequest request;
  request.mutable_open_session();
  Send(request, ++tag_);
  session_ = Receive().open_session().session_id();
}

void ManualClient::Begin(const Ints& a, const Ints& b) {
  operands_ = {&a, &b};
  result_ = {a.rows, b.cols, std::vector<int32_t>(a.rows * b.cols)};
  result_pieces_ = 0;
  answer_.reset();
  wire::JobMessage product{.outputs = {{.lent = true}}};
  product.inputs[kA] = {.view = a.view().spec(), .lent = true};
  product.inputs[kB] = {.view = b.view().spec(), .lent = true};
  v1::MultiplyStreamRequest request;
  *request.mutable_multiply()->mutable_product() = wire::ToProto(product);
  request.mutable_multiply()->set_session_id(session_);
  Send(request, ++tag_);
}

void ManualClient::Cancel() {
  v1::MultiplyStreamRequest request;
  request.set_cancel(true);
  Send(request, tag_);
}

std::optional<wire::Piece> ManualClient::NextPiece() {
  while (unseen_.empty()) {
    if (answer_ && answer_->has_failure()) throw wire::FromProto(answer_->failure());
    if (answer_ && answer_->pieces() == result_pieces_) return std::nullopt;
    Receive();
  }
  const wire::Piece piece = unseen_.front();
  unseen_.pop_front();
  return piece;
}

void ManualClient::Serve(const wire::Piece& piece) {
  if (!piece.to_client) data_.resize(piece.runs.bytes());
  const std::span<std::byte> place =
      piece.ring_offset ? ring().subspan(*piece.ring_offset, piece.runs.bytes()) : std::span(data_);
  if (piece.to_client) {
    const std::span<const std::byte> data = place;
    Unpacker(RowMajor(result_.values, result_.rows, result_.cols)).Write(piece.runs, {&data, 1});
  } else {
    Packer(operands_.at(piece.matrix)->view()).Read(piece.runs, place.data());
  }
  Answer(piece, piece.to_client || piece.ring_offset ? place.first(0) : place);
}

void ManualClient::ServeNext(int count) {
  for (int i = 0; i < count; ++i) Serve(NextPiece().value());
}

void ManualClient::Answer(const wire::Piece& piece, std::span<const std::byte> data) {
  socket_.Send(wire::DoneWith(piece, false).SerializeAsString(), data);
}

Ints ManualClient::Finish() {
  while (const std::optional<wire::Piece> piece = NextPiece()) Serve(*piece);
  return result_;
}

void ManualClient::Ping() {
  v1::MultiplyStreamRequest request;
  request.mutable_get_server_info();
  Send(request, 0);
  while (!Receive().has_get_server_info()) {
  }
}

void ManualClient::Send(v1::MultiplyStreamRequest request, uint64_t tag) {
  request.set_tag(tag);
  socket_.Send(request.SerializeAsString(), {});
}

v1::MultiplyStreamResponse ManualClient::Receive() {
  const std::optional<FrameSocket::Frame> frame = socket_.Receive();
  v1::MultiplyStreamResponse message;
  if (!frame || !message.ParseFromArray(frame->head.data(), static_cast<int>(frame->head.size()))) {
    Fail(ErrorCode::kUnavailable, "the connection ended");
  }
  if (message.has_ring_bytes()) {
    ring_ = std::make_unique<Mapping>(frame->file, message.ring_bytes());
  } else if (message.has_piece()) {
    data_.assign(frame->data.begin(), frame->data.end());
    unseen_.push_back(wire::FromProto(message.piece()));
    result_pieces_ += unseen_.back().to_client ? 1 : 0;
  } else if (message.tag() == tag_) {
    answer_ = message;
  }
  return message;
}

}  // namespace gemm::test
