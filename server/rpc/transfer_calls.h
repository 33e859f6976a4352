// WriteMatrix and ReadMatrix.
#pragma once

#include <algorithm>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "proto/wire/chunk.h"
#include "server/rpc/calls.h"
#include "server/rpc/reactors.h"

namespace gemm {

class WriteCall final : public Reactor<grpc::ServerReadReactor<grpc::ByteBuffer>> {
 public:
  WriteCall(grpc::CallbackServerContext& context, Frontend& frontend, std::string caller)
      : Reactor(context, frontend), caller_(std::move(caller)) {
    StartRead(&bytes_);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) {
      WhenAllSettled(std::exchange(saves_, {}), [this](const std::optional<Error>& failure) {
        failure ? Fail(*failure) : Finish(cancelled() ? grpc::Status::CANCELLED : grpc::Status::OK);
      });
      return;
    }
    Guard([this] {
      v1::WriteMatrixRequest head;
      const wire::Chunk chunk(bytes_, v1::WriteMatrixRequest::kDataFieldNumber, head);
      bytes_.Clear();
      wire::RefuseUnknownFields(head);
      if (chunk.size() > wire::kMaxInlineBytes) {
        gemm::Fail(ErrorCode::kTooLarge, "a chunk has ", chunk.size(),
                   " bytes, but may have at most ", wire::kMaxInlineBytes);
      }
      frontend_.Write(caller_, head.matrix_id(), head.byte_offset(), chunk.pieces(), &saves_);
      frontend_.metrics().CountBytes(Metrics::kStream, Metrics::kIn, chunk.size());
      StartRead(&bytes_);
    });
  }

  const std::string caller_;
  Receipts saves_;
  grpc::ByteBuffer bytes_;
};

class ReadCall final : public Reactor<grpc::ServerWriteReactor<grpc::ByteBuffer>> {
 public:
  ReadCall(grpc::CallbackServerContext& context, Frontend& frontend, const std::string& caller,
           const grpc::ByteBuffer& message)
      : Reactor(context, frontend) {
    Guard([&] {
      const auto request = ParsePlain<v1::ReadMatrixRequest>(message);
      frontend.Read({caller, ""}, request.matrix_id(), stop_.get_token(),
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
    const auto [bytes, range] = Reading(request, *buffer_);
    packer_ = bytes;
    next_ = range.offset;
    end_ = range.end();
    wanted_ = range.count;
    SendNext();
  }

  void OnCancel() override { stop_.request_stop(); }

  void OnWriteDone(bool ok) override {
    bytes_.Clear();
    if (ok) {
      Guard([this] { SendNext(); });
    } else {
      Finish(grpc::Status::CANCELLED);
    }
  }

  void SendNext() {
    if (next_ == end_) {
      Succeed();
      return;
    }
    const ByteRange range{next_, std::min(end_ - next_, wire::kChunkBytes)};
    next_ = range.end();
    frontend_.metrics().CountBytes(Metrics::kStream, Metrics::kOut, range.count);
    bytes_ = wire::MakeChunk(v1::ReadMatrixResponse(), v1::ReadMatrixResponse::kDataFieldNumber,
                             wire::SliceOf(*packer_, range, buffer_));
    StartWrite(&bytes_);
  }

  void Succeed() {
    if (const std::optional<Error> damage = buffer_->damage()) throw Error(*damage);
    std::exchange(buffer_, nullptr)->delivery().CountFetched(wanted_);
    Finish(grpc::Status::OK);
  }

  std::stop_source stop_;
  BufferPtr buffer_;
  std::optional<Packer> packer_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t wanted_ = 0;
  grpc::ByteBuffer bytes_;
};

}  // namespace gemm
