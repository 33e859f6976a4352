#include "proto/wire/chunk.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "proto/wire/messages.h"

namespace gemm::wire {
namespace {

using Format = google::protobuf::internal::WireFormatLite;

uint32_t TagOf(int field) { return Format::MakeTag(field, Format::WIRETYPE_LENGTH_DELIMITED); }

// Where a field lies in a message: its tag from `begin` on, and then its data.
struct Extent {
  int64_t begin = 0;
  ByteRange data{};
};

// As in Protobuf, the last occurrence counts. Nothing if the message is malformed.
std::optional<Extent> FindField(grpc::ByteBuffer message, int field) {
  grpc::ProtoBufferReader reader(&message);
  google::protobuf::io::CodedInputStream input(&reader);
  Extent found;
  for (int begin = 0; std::cmp_less(begin, message.Length()); begin = input.CurrentPosition()) {
    const uint32_t tag = input.ReadTag();
    if (tag != TagOf(field)) {
      if (!Format::SkipField(&input, tag)) return std::nullopt;
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) return std::nullopt;
    found = {begin, {input.CurrentPosition(), size}};
    if (!input.Skip(size)) return std::nullopt;
  }
  return found;
}

std::vector<std::span<const std::byte>> Cut(const std::vector<grpc::Slice>& slices, int64_t begin,
                                            int64_t end) {
  std::vector<std::span<const std::byte>> pieces;
  int64_t at = 0;
  for (const grpc::Slice& slice : slices) {
    const auto bytes = std::as_bytes(std::span(slice.begin(), slice.size()));
    const int64_t from = std::max<int64_t>(begin - at, 0);
    const int64_t to = std::min<int64_t>(end - at, std::ssize(bytes));
    if (from < to) pieces.push_back(bytes.subspan(from, to - from));
    at += std::ssize(bytes);
  }
  return pieces;
}

// Buffers for chunks that gRPC has sent. malloc would give their pages back to the system.
class SpareBuffers {
 public:
  static grpc::Slice Take(int64_t bytes) {
    const bool suits = bytes >= kChunkBytes && bytes <= kMessagePieceBytes;
    if (!suits) return grpc::Slice(static_cast<size_t>(bytes));
    const std::lock_guard lock(All().mutex);
    std::vector<void*>& spare = All().spare;
    void* buffer = spare.empty() ? operator new(kMessagePieceBytes) : spare.back();
    if (!spare.empty()) spare.pop_back();
    return {buffer, static_cast<size_t>(bytes), Return};
  }

 private:
  static constexpr size_t kMostSpare = 32;
  struct Kept {
    std::mutex mutex;  // Guards spare.
    std::vector<void*> spare;
  };

  // Never destroyed, since gRPC's threads run until the process ends.
  static Kept& All() {
    static auto* const kept = new Kept;
    return *kept;
  }

  static void Return(void* buffer) {
    const std::lock_guard lock(All().mutex);
    if (All().spare.size() < kMostSpare) {
      All().spare.push_back(buffer);
    } else {
      operator delete(buffer);
    }
  }
};

}  // namespace

grpc::Slice CopiedSlice(int64_t bytes, const std::function<void(std::span<std::byte>)>& fill) {
  grpc::Slice slice = SpareBuffers::Take(bytes);
  fill(std::as_writable_bytes(std::span(const_cast<uint8_t*>(slice.begin()), slice.size())));
  return slice;
}

grpc::Slice SliceOf(const Packer& bytes, const ByteRange& range,
                    std::shared_ptr<const void> keeper) {
  using Keeper = std::shared_ptr<const void>;
  const std::span<const std::byte> whole = bytes.InPlace(range);
  if (whole.empty()) {
    return CopiedSlice(range.count, [&](std::span<std::byte> to) { bytes.Read(range.offset, to); });
  }
  return {const_cast<std::byte*>(whole.data()), whole.size(),
          [](void* kept) { delete static_cast<Keeper*>(kept); }, new Keeper(std::move(keeper))};
}

grpc::ByteBuffer MakeChunk(const google::protobuf::MessageLite& head, int field,
                           const grpc::Slice& data) {
  std::string front;
  {
    google::protobuf::io::StringOutputStream stream(&front);
    google::protobuf::io::CodedOutputStream output(&stream);
    std::ignore = head.SerializeToCodedStream(&output);  // A string has no limit.
    output.WriteTag(TagOf(field));
    output.WriteVarint64(data.size());
  }
  const std::array slices = {grpc::Slice(front), data};
  return {slices.data(), slices.size()};
}

Chunk::Chunk(const grpc::ByteBuffer& message, int field, google::protobuf::MessageLite& head) {
  const std::optional<Extent> extent =
      message.Dump(&slices_).ok() ? FindField(message, field) : std::nullopt;
  std::string rest;
  if (extent) {
    for (const auto piece : Cut(slices_, 0, extent->begin)) rest += AsString(piece);
    for (const auto piece : Cut(slices_, extent->data.end(), INT64_MAX)) rest += AsString(piece);
  }
  if (!extent || !head.ParseFromString(rest)) {
    Refuse("the message is not a valid ", head.GetTypeName());
  }
  pieces_ = Cut(slices_, extent->data.offset, extent->data.end());
  size_ = extent->data.count;
}

}  // namespace gemm::wire
