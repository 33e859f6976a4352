// Carries a Conversation over gRPC.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include "common/os/spin.h"
#include "proto/wire/chunk.h"
#include "server/rpc/conversation.h"
#include "server/rpc/reactors.h"

namespace gemm {

class StreamCall final
    : public Reactor<grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>>,
      private Conversation::Carrier {
 public:
  StreamCall(grpc::CallbackServerContext& context, Frontend& frontend, Switchboard& switchboard,
             Peer peer, const std::stop_token& parting)
      : Reactor(context, frontend),
        conversation_(std::make_shared<Conversation>(static_cast<Carrier&>(*this), frontend,
                                                     switchboard, std::move(peer))) {
    Reactor::SetWorking(false);  // Until a call is open.
    StartRead(&incoming_);
    on_parting_.emplace(parting, [conversation = conversation_] { conversation->Part(); });
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) {
      conversation_->EndInput();
      return;
    }
    grpc::ByteBuffer message;
    message.Swap(&incoming_);
    // gRPC's threads take turns, so this one's caches are cold. A worker that has just served is
    // quicker, if it can afford to stay awake.
    if (message.Length() < wire::kChunkBytes && AffordableSpin(SpinTime()).count() > 0) {
      frontend_.PostToWorker(
          [conversation = conversation_, message] { Take(*conversation, message); });
    } else {
      Take(*conversation_, message);
    }
  }

  static void Take(Conversation& conversation, const grpc::ByteBuffer& message) {
    auto request = std::make_shared<v1::MultiplyStreamRequest>();
    std::optional<wire::Chunk> chunk;
    try {
      chunk.emplace(message, v1::MultiplyStreamRequest::kDataFieldNumber, *request);
    } catch (const std::exception&) {
      conversation.EndInput(CurrentError());
      return;
    }
    conversation.Receive(std::move(request), chunk->pieces());
  }

  void OnWriteDone(bool ok) override {
    outgoing_.Clear();
    conversation_->Written(ok);
  }

  // Whatever is outstanding comes back now, and the last of it ends the call.
  void OnCancel() override { conversation_->Cancel(); }

  void Read() override { StartRead(&incoming_); }

  std::optional<bool> Write(Conversation::Message message) override {
    const Parcel& data = message.data;
    outgoing_ = data.bytes
                    ? wire::MakeChunk(message.head, v1::MultiplyStreamResponse::kDataFieldNumber,
                                      wire::SliceOf(*data.bytes, data.range, data.keeper))
                    : Serialize(message.head);
    StartWrite(&outgoing_);
    return std::nullopt;
  }

  void Finish(const std::optional<Error>& failure) override {
    if (failure) {
      Fail(*failure);
    } else {
      Reactor::Finish(cancelled() ? grpc::Status::CANCELLED : grpc::Status::OK);
    }
  }

  void SetWorking(bool working) override { Reactor::SetWorking(working); }
  void SetSession(const std::string& session) override { Reactor::SetSession(session); }
  bool evicted() const override { return Reactor::evicted(); }
  bool passes_files() const override { return false; }

  const std::shared_ptr<Conversation> conversation_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  std::optional<std::stop_callback<std::function<void()>>> on_parting_;  // Last, to end first.
};

}  // namespace gemm
