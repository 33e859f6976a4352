// Messages that end in a chunk of a matrix. Its bytes go between gRPC's buffers and their place in
// one copy, where Protobuf would make another.
#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <functional>
#include <memory>

#include "common/matrix/packing.h"

namespace gemm::wire {

/// Has `fill` write `bytes` bytes, into a buffer that gRPC can send.
grpc::Slice CopiedSlice(int64_t bytes, const std::function<void(std::span<std::byte>)>& fill);

/// `range` of `bytes`. If they lie together they are not copied, and `keeper` is kept until gRPC
/// has sent them.
grpc::Slice SliceOf(const Packer& bytes, const ByteRange& range,
                    std::shared_ptr<const void> keeper);

/// `head`, and then `data` as its field number `field`.
grpc::ByteBuffer MakeChunk(const google::protobuf::MessageLite& head, int field,
                           const grpc::Slice& data);

/// The field number `field` of a message, where it arrived.
class Chunk {
 public:
  /// Parses all else into `head`. Refuses a message that is malformed.
  Chunk(const grpc::ByteBuffer& message, int field, google::protobuf::MessageLite& head);

  int64_t size() const { return size_; }
  Pieces pieces() const { return pieces_; }

 private:
  std::vector<grpc::Slice> slices_;
  std::vector<std::span<const std::byte>> pieces_;
  int64_t size_ = 0;
};

}  // namespace gemm::wire
