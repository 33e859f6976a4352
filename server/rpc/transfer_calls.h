// WriteMatrix and ReadMatrix.
#pragma once

#include <algorithm>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "common/matrix/packing.h"
#include "common/matrix/view_check.h"
#include "proto/wire/chunk.h"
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
      Finish(cancelled() ? grpc::Status::CANCELLED : grpc::Status::OK);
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
      frontend_.Write(caller_, head.matrix_id(), head.byte_offset(), chunk.pieces());
      StartRead(&bytes_);
    });
  }

  const std::string caller_;
  grpc::ByteBuffer bytes_;
};

class ReadCall final : public Reactor<grpc::ServerWriteReactor<grpc::ByteBuffer>> {
 public:
  ReadCall(grpc::CallbackServerContext& context, Frontend& frontend, const std::string& caller,
           const grpc::ByteBuffer& message)
      : Reactor(context, frontend), caller_(caller) {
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
    wanted_ = end_ - next_;
    if (!request.has_region()) {
      SendNext();
      return;
    }
    frontend_.CopyToRegion({caller_, request.session_id()}, wire::FromProto(request.region()),
                           *packer_, {next_, end_ - next_}, [this] { Succeed(); });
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
      Succeed();
      return;
    }
    const ByteRange range{next_, std::min(end_ - next_, wire::kChunkBytes)};
    next_ = range.end();
    frontend_.metrics().CountBytes(Metrics::kStream, Metrics::kOut, range.count);
    bytes_ = wire::MakeChunk(v1::ReadMatrixResponse(), v1::ReadMatrixResponse::kDataFieldNumber,
                             *packer_, range);
    StartWrite(&bytes_);
  }

  void Succeed() {
    std::exchange(buffer_, nullptr)->delivery().CountFetched(wanted_);
    Finish(grpc::Status::OK);
  }

  const std::string caller_;
  std::stop_source stop_;
  BufferPtr buffer_;
  std::optional<Packer> packer_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t wanted_ = 0;
  grpc::ByteBuffer bytes_;
};

}  // namespace gemm
