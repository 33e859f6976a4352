// The calls that outlast their handler. Each reactor deletes itself when gRPC is done with it.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <algorithm>
#include <stop_token>
#include <string>
#include <utility>

#include "common/text.h"
#include "proto/wire/convert.h"
#include "proto/wire/status.h"
#include "server/rpc/frontend.h"

namespace gemm {

template <class Base>
class Reactor : public Base {
 public:
  explicit Reactor(grpc::CallbackServerContext& context) : context_(context) {}

  void Fail(const Error& error) { this->Finish(wire::ToStatus(error, context_)); }

  /// Runs `body`, and fails the call if it throws. Exceptions go no further than this.
  template <class Body>
  void Guard(Body body) {
    try {
      body();
    } catch (const std::exception&) {
      Fail(CurrentError());
    }
  }

 protected:
  bool cancelled() const { return context_.IsCancelled(); }

 private:
  void OnDone() override { delete this; }

  grpc::CallbackServerContext& context_;
};

class UnaryCall final : public Reactor<grpc::ServerUnaryReactor> {
 public:
  using Reactor::Reactor;

  /// Requested when the client abandons the call.
  std::stop_token stop_token() const { return stop_.get_token(); }

  /// A reply that lets `fill` write the response, and then ends the call.
  template <class T, class Fill>
  Reply<T> ReplyWith(Fill fill) {
    return {.succeed =
                [this, fill](T value) {
                  Guard([&] {
                    fill(std::exchange(value, {}));  // Its memory is back before the client hears.
                    Finish(grpc::Status::OK);
                  });
                },
            .fail = [this](const Error& error) { Fail(error); }};
  }

 private:
  void OnCancel() override { stop_.request_stop(); }

  std::stop_source stop_;
};

class WriteCall final : public Reactor<grpc::ServerReadReactor<v1::WriteMatrixRequest>> {
 public:
  WriteCall(grpc::CallbackServerContext& context, Catalog& catalog, std::string caller)
      : Reactor(context), catalog_(catalog), caller_(std::move(caller)) {
    StartRead(&chunk_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) {
      Finish(cancelled() ? grpc::Status::CANCELLED : grpc::Status::OK);
      return;
    }
    Guard([this] {
      wire::RefuseUnknownFields(chunk_);
      if (std::ssize(chunk_.data()) > wire::kMaxInlineBytes) {
        gemm::Fail(ErrorCode::kTooLarge, "a chunk has ", chunk_.data().size(),
                   " bytes, but may have at most ", wire::kMaxInlineBytes);
      }
      catalog_.Find(caller_, chunk_.matrix_id())
          ->Write(chunk_.byte_offset(), wire::AsBytes(chunk_.data()));
      StartRead(&chunk_);
    });
  }

  Catalog& catalog_;
  const std::string caller_;
  v1::WriteMatrixRequest chunk_;
};

class ReadCall final : public Reactor<grpc::ServerWriteReactor<v1::ReadMatrixResponse>> {
 public:
  ReadCall(grpc::CallbackServerContext& context, Catalog& catalog, const std::string& caller,
           const v1::ReadMatrixRequest& request)
      : Reactor(context) {
    Guard([&] {
      wire::RefuseUnknownFields(request);
      buffer_ = catalog.Find(caller, request.matrix_id())->AsReady();
      const int64_t size = buffer_->size();
      const int64_t offset = request.byte_offset();
      if (offset < 0 || offset > size || request.byte_count() < 0 ||
          request.byte_count() > size - offset) {
        Refuse("matrix ", request.matrix_id(), ": ", request.byte_count(), " bytes at offset ",
               offset, " do not lie inside its ", size, " bytes");
      }
      const int64_t count = request.has_byte_count() ? request.byte_count() : size - offset;
      rest_ = {buffer_->data() + offset, static_cast<size_t>(count)};
      SendNext();
    });
  }

 private:
  void OnWriteDone(bool ok) override {
    if (ok) {
      Guard([this] { SendNext(); });
    } else {
      Finish(grpc::Status::CANCELLED);
    }
  }

  void SendNext() {
    if (rest_.empty()) {
      buffer_.reset();
      Finish(grpc::Status::OK);
      return;
    }
    const size_t bytes = std::min<size_t>(rest_.size(), wire::kChunkBytes);
    chunk_.mutable_data()->assign(reinterpret_cast<const char*>(rest_.data()), bytes);
    rest_ = rest_.subspan(bytes);
    StartWrite(&chunk_);
  }

  BufferPtr buffer_;
  std::span<const std::byte> rest_;
  v1::ReadMatrixResponse chunk_;
};

class SessionCall final : public Reactor<grpc::ServerWriteReactor<v1::OpenSessionResponse>> {
 public:
  SessionCall(grpc::CallbackServerContext& context, Frontend& frontend, const std::string& caller,
              const v1::OpenSessionRequest& request)
      : Reactor(context), catalog_(frontend.catalog()) {
    Guard([&] {
      wire::RefuseUnknownFields(request);
      greeting_.set_backend(frontend.backend_name());
      greeting_.set_session_id(catalog_.OpenSession(caller));
      StartWrite(&greeting_);
    });
  }

 private:
  // However the stream ends, it ends here.
  void OnCancel() override {
    if (greeting_.session_id().empty()) return;  // It was refused, and has finished.
    catalog_.CloseSession(greeting_.session_id());
    Finish(grpc::Status::CANCELLED);
  }

  Catalog& catalog_;
  v1::OpenSessionResponse greeting_;
};

}  // namespace gemm
