// Handlers take raw bytes and parse them here. gRPC's own parsing would take a malformed message
// for the end of a stream, or for a call that is not implemented.
#pragma once

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <utility>

#include "common/base/text.h"
#include "proto/wire/convert.h"

namespace gemm {

/// Frees the bytes, which gRPC would keep until the call ends.
template <class Message>
void Decode(const grpc::ByteBuffer& bytes, int64_t most_bytes, Message& message) {
  if (std::cmp_greater(bytes.Length(), most_bytes)) {
    Fail(ErrorCode::kTooLarge, "the ", message.GetTypeName(), " has ", bytes.Length(),
         " bytes, but may have at most ", most_bytes);
  }
  auto& owned = const_cast<grpc::ByteBuffer&>(bytes);
  if (!grpc::SerializationTraits<Message>::Deserialize(&owned, &message).ok()) {
    Refuse("the message is not a valid ", message.GetTypeName());
  }
}

/// Decodes, and refuses unknown fields.
template <class Message>
void Parse(const grpc::ByteBuffer& bytes, int64_t most_bytes, Message& message) {
  Decode(bytes, most_bytes, message);
  wire::RefuseUnknownFields(message);
}

template <class Message>
Message ParsePlain(const grpc::ByteBuffer& bytes) {
  Message message;
  Parse(bytes, wire::kMaxPlainMessageBytes, message);
  return message;
}

template <class Message>
grpc::ByteBuffer Serialize(const Message& message) {
  grpc::ByteBuffer bytes;
  bool owned = false;
  if (!grpc::SerializationTraits<Message>::Serialize(message, &bytes, &owned).ok()) {
    Fail(ErrorCode::kInternal, "cannot serialise a ", message.GetTypeName());
  }
  return bytes;
}

}  // namespace gemm
