#include "server/rpc/local_connection.h"

#include <utility>
#include <vector>

#include "common/base/text.h"

namespace gemm {
namespace {

// Null if it is no request.
std::shared_ptr<v1::MultiplyStreamRequest> RequestIn(
    const std::optional<FrameSocket::Frame>& frame) {
  auto request = std::make_shared<v1::MultiplyStreamRequest>();
  const bool valid =
      frame && request->ParseFromArray(frame->head.data(), static_cast<int>(frame->head.size()));
  return valid ? request : nullptr;
}

}  // namespace

LocalConnection::LocalConnection(Descriptor socket, uid_t uid, Connections& connections,
                                 Frontend& frontend)
    : uid_(uid),
      name_(Connections::NameOf(socket)),
      connections_(connections),
      frontend_(frontend),
      socket_(std::move(socket), wire::kMaxDataMessageBytes) {}

void LocalConnection::Serve(const Gate& gate, Switchboard& switchboard) {
  std::optional<FrameSocket::Frame> frame = socket_.Receive();
  std::shared_ptr<v1::MultiplyStreamRequest> request = RequestIn(frame);
  if (!request) return;
  Pass pass;
  try {
    pass = gate.Identify(request->token(), CallerOfUid(uid_));
  } catch (const Error& error) {
    TurnAway(request->tag(), error);
    return;
  }
  call_.Join(connections_, name_, "");
  conversation_ = std::make_shared<Conversation>(static_cast<Carrier&>(*this), frontend_,
                                                 switchboard, Peer{pass.caller, name_});
  const std::stop_callback on_revoked(pass.revoked, [this] { Shutdown(); });
  while (request && !pass.revoked.stop_requested()) {
    conversation_->Receive(std::move(request), {&frame->data, 1});
    frame = AwaitTurnToRead() ? socket_.Receive() : std::nullopt;
    request = RequestIn(frame);
  }
  Shutdown();
  conversation_->EndInput(Error(ErrorCode::kCancelled, "the connection has ended"));
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return finished_; });
}

// False if the connection ends first.
bool LocalConnection::AwaitTurnToRead() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(100), [this] { return may_read_; })) {
    if (socket_.HasEnded()) return false;
  }
  may_read_ = false;
  return true;
}

void LocalConnection::TurnAway(uint64_t tag, const Error& error) {
  frontend_.metrics().CountRefusal(error.code());
  v1::MultiplyStreamResponse response;
  response.set_tag(tag);
  Answer::Of(error).fill(response);
  socket_.Send(response.SerializeAsString(), {});
}

void LocalConnection::Read() {
  const std::lock_guard lock(mutex_);
  may_read_ = true;
  changed_.notify_one();
}

std::optional<bool> LocalConnection::Write(Conversation::Message message) {
  const Parcel& parcel = message.data;
  std::span<const std::byte> data;
  std::vector<std::byte> packed;
  if (parcel.bytes) data = parcel.bytes->InPlace(parcel.range);
  if (parcel.bytes && data.empty()) {
    packed.resize(parcel.range.count);
    parcel.bytes->Read(parcel.range.offset, packed);
    data = packed;
  }
  return socket_.Send(message.head.SerializeAsString(), data, std::move(message.file),
                      [this](bool sent) { conversation_->Written(sent); });
}

void LocalConnection::Finish(const std::optional<Error>& /*failure*/) {
  const std::lock_guard lock(mutex_);
  finished_ = true;
  changed_.notify_one();
}

void LocalConnection::SetWorking(bool working) {
  errand_ = working ? frontend_.lifecycle().NewErrand() : Budget::Share();
  call_.SetWorking(working);
}

}  // namespace gemm
