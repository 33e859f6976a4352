// The calls that outlast their handler. Each reactor deletes itself when gRPC is done with it.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "common/base/text.h"
#include "proto/wire/convert.h"
#include "proto/wire/status.h"
#include "server/frontend/frontend.h"
#include "server/rpc/codec.h"
#include "server/rpc/connections.h"

namespace gemm {

template <class Base>
class Reactor : public Base {
 public:
  using Plain = Reactor;

  Reactor(grpc::CallbackServerContext& context, Frontend& frontend)
      : frontend_(frontend), context_(context), errand_(frontend.lifecycle().NewErrand()) {}

  /// Counts the call for its connection, and cancels it once it is `revoked`. Call it before gRPC
  /// is given the reactor.
  void Admit(Connections& connections, std::string connection, const std::stop_token& revoked) {
    call_.Join(connections, std::move(connection), session());
    on_revoked_.emplace(revoked, [this] { context_.TryCancel(); });
  }

  void Fail(const Error& error) { this->Finish(wire::ToStatus(error, context_)); }

  /// Fails a call that was not accepted.
  void TurnAway(const Error& error) {
    frontend_.metrics().CountRefusal(error.code());
    Fail(error);
  }

  /// Runs `body`, and refuses the call if it throws. Exceptions go no further than this.
  template <class Body>
  void Guard(Body body) {
    try {
      body();
    } catch (const std::exception&) {
      TurnAway(CurrentError());
    }
  }

 protected:
  bool cancelled() const { return context_.IsCancelled(); }
  bool evicted() const { return call_.evicted(); }
  void OnDone() override { delete this; }

  /// The session that the call keeps open, if any.
  virtual std::string session() const { return ""; }

  /// While a call is at work, as it is at first, a daemon that is stopping waits for it, and its
  /// connection makes way for no other.
  void SetWorking(bool working) {
    errand_ = working ? frontend_.lifecycle().NewErrand() : Budget::Share();
    call_.SetWorking(working);
  }

  void SetSession(const std::string& session) { call_.SetSession(session); }

  Frontend& frontend_;

 private:
  grpc::CallbackServerContext& context_;
  Budget::Share errand_;
  Connections::Call call_;
  std::optional<std::stop_callback<std::function<void()>>> on_revoked_;
};

class UnaryCall final : public Reactor<grpc::ServerUnaryReactor> {
 public:
  UnaryCall(grpc::CallbackServerContext& context, Frontend& frontend, grpc::ByteBuffer& response)
      : Reactor(context, frontend), response_(response) {}

  /// Requested when the client abandons the call.
  std::stop_token stop_token() const { return stop_.get_token(); }

  template <class Message>
  void Succeed(const Message& response) {
    response_ = Serialize(response);
    Finish(grpc::Status::OK);
  }

  /// Runs `undo` at the end if the answer was never sent. Call it before the call is finished.
  void IfAbandoned(std::function<void()> undo) { undo_ = std::move(undo); }

 private:
  void OnCancel() override { stop_.request_stop(); }
  void OnDone() override {
    if (undo_ && cancelled()) undo_();
    Reactor::OnDone();
  }

  grpc::ByteBuffer& response_;
  std::stop_source stop_;
  std::function<void()> undo_;
};

class SessionCall final : public Reactor<grpc::ServerWriteReactor<grpc::ByteBuffer>> {
 public:
  SessionCall(grpc::CallbackServerContext& context, Frontend& frontend, const std::string& caller,
              const grpc::ByteBuffer& message, const std::stop_token& parting)
      : Reactor(context, frontend),
        caller_(caller),
        on_parting_(parting, [&context] { context.TryCancel(); }) {
    SetWorking(false);
    Guard([&] {
      const auto request = ParsePlain<v1::OpenSessionRequest>(message);
      greeting_.set_backend(frontend.backend_name());
      greeting_.set_stopping(frontend.lifecycle().stopping());
      greeting_.set_session_id(
          frontend.Attach({caller, request.session_id()},
                          wire::DurationFromProto(request.linger_ns(), "linger_ns")));
      bytes_ = Serialize(greeting_);
      StartWrite(&bytes_);
    });
  }

 private:
  std::string session() const override { return greeting_.session_id(); }

  // However the stream ends, it ends here.
  void OnCancel() override {
    if (greeting_.session_id().empty()) return;  // It was refused, and has finished.
    // A client that is stopped cannot come back sooner, and has not gone.
    frontend_.Detach({caller_, greeting_.session_id()},
                     evicted() ? frontend_.result_ttl() : Duration());
    Finish(grpc::Status::CANCELLED);
  }

  const std::string caller_;
  v1::OpenSessionResponse greeting_;
  grpc::ByteBuffer bytes_;
  const std::stop_callback<std::function<void()>> on_parting_;
};

}  // namespace gemm
