// The calls that outlast their handler. Each reactor deletes itself when gRPC is done with it.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "common/packing.h"
#include "common/text.h"
#include "common/view_check.h"
#include "proto/wire/convert.h"
#include "proto/wire/status.h"
#include "server/frontend/frontend.h"
#include "server/rpc/codec.h"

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
  void OnDone() override { delete this; }

 private:
  grpc::CallbackServerContext& context_;
};

class UnaryCall final : public Reactor<grpc::ServerUnaryReactor> {
 public:
  UnaryCall(grpc::CallbackServerContext& context, grpc::ByteBuffer& response)
      : Reactor(context), response_(response) {}

  /// Requested when the client abandons the call.
  std::stop_token stop_token() const { return stop_.get_token(); }

  template <class Message>
  void Succeed(const Message& response) {
    response_ = Serialize(response);
    Finish(grpc::Status::OK);
  }

  /// A reply that ends the call with the message that `convert` makes.
  template <class T, class Convert>
  Reply<T> ReplyWith(Convert convert) {
    return {.succeed =
                [this, convert](T value) {
                  Guard([&] {
                    // The value's memory is back before the client hears.
                    const auto response = convert(std::exchange(value, {}));
                    Succeed(response);
                  });
                },
            .fail = [this](const Error& error) { Fail(error); }};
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

class WriteCall final : public Reactor<grpc::ServerReadReactor<grpc::ByteBuffer>> {
 public:
  WriteCall(grpc::CallbackServerContext& context, Frontend& frontend, std::string caller)
      : Reactor(context), frontend_(frontend), caller_(std::move(caller)) {
    StartRead(&bytes_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) {
      Finish(cancelled() ? grpc::Status::CANCELLED : grpc::Status::OK);
      return;
    }
    Guard([this] {
      Parse(bytes_, wire::kMaxDataMessageBytes, chunk_);
      if (std::ssize(chunk_.data()) > wire::kMaxInlineBytes) {
        gemm::Fail(ErrorCode::kTooLarge, "a chunk has ", chunk_.data().size(),
                   " bytes, but may have at most ", wire::kMaxInlineBytes);
      }
      frontend_.Write(caller_, chunk_.matrix_id(), chunk_.byte_offset(),
                      wire::AsBytes(chunk_.data()));
      StartRead(&bytes_);
    });
  }

  Frontend& frontend_;
  const std::string caller_;
  grpc::ByteBuffer bytes_;
  v1::WriteMatrixRequest chunk_;
};

class ReadCall final : public Reactor<grpc::ServerWriteReactor<grpc::ByteBuffer>> {
 public:
  ReadCall(grpc::CallbackServerContext& context, Frontend& frontend, const std::string& caller,
           const grpc::ByteBuffer& message)
      : Reactor(context) {
    Guard([&] {
      const auto request = ParsePlain<v1::ReadMatrixRequest>(message);
      frontend.Read(caller, request.matrix_id(), stop_.get_token(),
                    {.succeed =
                         [this, request](BufferPtr buffer) {
                           buffer_ = std::move(buffer);
                           Guard([&] { Begin(request); });
                         },
                     .fail = [this](const Error& error) { Fail(error); }});
    });
  }

 private:
  void Begin(const v1::ReadMatrixRequest& request) {
    const std::span<const std::byte> all(buffer_->data(), static_cast<size_t>(buffer_->size()));
    const ViewSpec view =
        request.has_view() ? wire::FromProto(request.view(), "the view")
                           : ViewSpec{.type = ElementType::kI8, .rows = 1, .cols = std::ssize(all)};
    CheckView("the view", view, std::ssize(all));
    const int64_t size = PackedBytes("the view", view);
    const int64_t offset = request.byte_offset();
    if (offset < 0 || offset > size || request.byte_count() < 0 ||
        request.byte_count() > size - offset) {
      Refuse(Describe(request.matrix_id()), ": ", request.byte_count(), " bytes at offset ", offset,
             " do not lie inside its ", size, " bytes");
    }
    if (offset % SizeOf(view.type) != 0 || request.byte_count() % SizeOf(view.type) != 0) {
      Refuse(request.byte_count(), " bytes at offset ", offset, " are not whole ", view.type,
             " elements");
    }
    packer_.emplace(View(all, view));
    next_ = offset;
    end_ = request.has_byte_count() ? offset + request.byte_count() : size;
    SendNext();
  }

  void OnCancel() override { stop_.request_stop(); }

  void OnWriteDone(bool ok) override {
    if (ok) {
      Guard([this] { SendNext(); });
    } else {
      Finish(grpc::Status::CANCELLED);
    }
  }

  void SendNext() {
    if (next_ == end_) {
      buffer_.reset();
      Finish(grpc::Status::OK);
      return;
    }
    std::string& data = *chunk_.mutable_data();
    data.resize(std::min(end_ - next_, wire::kChunkBytes));
    packer_->Read(next_, std::as_writable_bytes(std::span(data)));
    next_ += std::ssize(data);
    bytes_ = Serialize(chunk_);
    StartWrite(&bytes_);
  }

  std::stop_source stop_;
  BufferPtr buffer_;
  std::optional<Packer> packer_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  v1::ReadMatrixResponse chunk_;
  grpc::ByteBuffer bytes_;
};

class SessionCall final : public Reactor<grpc::ServerWriteReactor<grpc::ByteBuffer>> {
 public:
  SessionCall(grpc::CallbackServerContext& context, Frontend& frontend, const std::string& caller,
              const grpc::ByteBuffer& message)
      : Reactor(context), frontend_(frontend), caller_(caller) {
    Guard([&] {
      const auto request = ParsePlain<v1::OpenSessionRequest>(message);
      greeting_.set_backend(frontend.backend_name());
      greeting_.set_session_id(
          frontend.Attach({caller, request.session_id()},
                          wire::DurationFromProto(request.linger_ns(), "linger_ns")));
      bytes_ = Serialize(greeting_);
      StartWrite(&bytes_);
    });
  }

 private:
  // However the stream ends, it ends here.
  void OnCancel() override {
    if (greeting_.session_id().empty()) return;  // It was refused, and has finished.
    frontend_.Detach({caller_, greeting_.session_id()});
    Finish(grpc::Status::CANCELLED);
  }

  Frontend& frontend_;
  const std::string caller_;
  v1::OpenSessionResponse greeting_;
  grpc::ByteBuffer bytes_;
};

}  // namespace gemm
