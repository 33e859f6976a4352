// Regions, rings and chunks, as a program with generated stubs and a socket meets them.
#include <fcntl.h>
#include <sys/socket.h>

#include <numeric>

#include "common/os/frame_socket.h"
#include "common/os/mapping.h"
#include "common/os/unix_socket.h"
#include "proto/wire/chunk.h"
#include "tests/server/rpc/protocol_test.h"
#include "tests/support/random.h"

namespace gemm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class RegionProtocol : public ProtocolTest {
 protected:
  RegionProtocol()
      : ProtocolTest({"--backend", "cpu", "--host-memory", "64MiB", "--data-dir", "none"}) {
    EXPECT_EQ(Tell(*socket_, "open_session {}"), "");
    session_ = answer_.open_session().session_id();
    EXPECT_EQ(Tell(*socket_, "region { create: 4096 }"), "");
    region_ = answer_.region_id();
    mapping_.emplace(file_, 4096);
    EXPECT_EQ(Tell(*socket_, "region { pin: '", region_, "' }"), "");
    std::ranges::copy(std::array<float, 4>{1, 2, 3, 4}, floats().begin());
  }

  std::string LocalPath() const { return Address::Parse(daemon_.address()).LocalPath(); }

  std::unique_ptr<FrameSocket> Connect() const {
    return std::make_unique<FrameSocket>(ConnectTo(LocalPath(), SOCK_STREAM),
                                         wire::kMaxDataMessageBytes);
  }

  // The message of its failure.
  template <class... Parts>
  std::string Tell(FrameSocket& socket, const Parts&... text) {
    socket.Send(Parse<v1::MultiplyStreamRequest>(Cat(text...)).SerializeAsString(), {});
    return Hear(socket);
  }

  std::string Hear(FrameSocket& socket) {
    FrameSocket::Frame frame = socket.Receive().value();
    EXPECT_TRUE(answer_.ParseFromString(wire::AsString(frame.head)));
    if (frame.file) file_ = std::move(frame.file);
    return answer_.failure().message();
  }

  std::span<float> floats() { return {reinterpret_cast<float*>(mapping_->bytes().data()), 1024}; }

  std::string Place(int64_t offset, int64_t count, const std::string& view = "") {
    return Cat("{ region { region_id: '", region_, "' byte_offset: ", offset,
               " byte_count: ", count, " } view { ", kF32Rows, " rows: 2 columns: 2 ", view,
               " } }");
  }

  // The first four floats, squared into the output, with `changes`.
  v1::MultiplyRequest Square(const std::string& changes = "") {
    return With(
        Parse<v1::MultiplyRequest>(Cat("session_id: '", session_, "' product { a ", Place(0, 16),
                                       " b ", Place(0, 16), " output ", Place(256, 16), " }")),
        changes);
  }

  std::unique_ptr<FrameSocket> socket_ = Connect();
  std::string session_;
  v1::MultiplyStreamResponse answer_;
  Descriptor file_;
  std::string region_;
  std::optional<Mapping> mapping_;
};

TEST_F(RegionProtocol, AProductIsReadAndWrittenInPlace) {
  ASSERT_EQ(Multiply(Square("output " + Place(256, 24, "leading_dimension: 3 offset: 1"))), "");
  EXPECT_THAT(floats().subspan(64, 7), ElementsAre(0, 7, 10, 0, 15, 22, 0));
  EXPECT_EQ(result_.result_case(), v1::MultiplyResponse::RESULT_NOT_SET);
  EXPECT_EQ(Tell(*socket_, "region { release: '", region_, "' }"), "");
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
  EXPECT_EQ(floats()[65], 7);
}

TEST_F(RegionProtocol, ItIsSealed) {
  EXPECT_NE(ftruncate(file_.get(), 0), 0);
  EXPECT_NE(ftruncate(file_.get(), 8192), 0);
  EXPECT_NE(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE), 0);
}

TEST_F(RegionProtocol, EveryViewIsCheckedAgainstItsRegion) {
  for (const std::string matrix : {"a ", "b ", "c ", "output "}) {
    for (const auto& [place, words] : std::vector<std::pair<std::string, std::string>>{
             {Place(4096, 16), "do not lie inside the region's 4096 bytes"},
             {Place(-256, 16), "do not lie inside"},
             {Place(512, -16), "do not lie inside"},
             {Place(512, INT64_MAX), "do not lie inside"},
             {Place(INT64_MAX - 255, 512), "do not lie inside"},
             {Place(516, 16), "a multiple of 256"},
             {Place(512, 12), "has 16 bytes, but its buffer has 12"},
             {Place(3840, 256, "leading_dimension: 63"), "needs 260 bytes"},
             {Place(3840, 256, "offset: 61"), "needs 260 bytes"}}) {
      EXPECT_THAT(Multiply(Square(matrix + place)), IsRefusal(words)) << matrix << place;
    }
  }
  EXPECT_THAT(Multiply(Square("c " + Place(256, 16))), IsRefusal("overlaps that of C"));
  EXPECT_THAT(Multiply(Square("output { name: 'd' }")), IsRefusal("is not stored"));
  v1::SubmitJobResponse job;
  EXPECT_THAT(Call(&Stub::SubmitJob, AsJob(Square()), job), IsRefusal("is for Multiply"));
  v1::MultiplyRequest viewless = Square();
  viewless.mutable_product()->mutable_output()->clear_view();
  EXPECT_THAT(Multiply(viewless), IsRefusal("a region needs a view"));
  EXPECT_THAT(floats().subspan(4), testing::Each(0));
}

TEST_F(RegionProtocol, AStoredMatrixIsReadThroughASealedRing) {
  std::vector<float> values(20'000);
  std::iota(values.begin(), values.end(), 0);
  daemon_.client().Put(RowMajor(values, 1, 20'000), {.name = "w"});
  ASSERT_EQ(Tell(*socket_, "read_matrix { matrix_id: '@w' }"), "");
  const Mapping ring(file_, answer_.ring_bytes());
  EXPECT_NE(ftruncate(file_.get(), 0), 0);
  v1::Piece piece;
  int64_t pieces = 0;
  for (int i = 0; i < 2; ++i) {  // They come in either order.
    ASSERT_EQ(Hear(*socket_), "");
    piece.MergeFrom(answer_.piece());
    pieces += answer_.pieces();
  }
  EXPECT_EQ(pieces, 1);
  ASSERT_TRUE(piece.has_ring_offset());
  EXPECT_EQ(Floats(wire::AsString(ring.bytes().subspan(piece.ring_offset(), piece.run_bytes()))),
            values);
}

// A client of version 0.1.0 then streams over gRPC.
TEST_F(RegionProtocol, TheSocketRefusesAConnectionForPackets) {
  EXPECT_FALSE(ConnectTo(LocalPath(), SOCK_SEQPACKET));
  EXPECT_EQ(Multiply(Square()), "");
}

TEST_F(RegionProtocol, ARegionIsItsSessionsAloneAndEndsWithItsConnection) {
  const auto other = Connect();
  ASSERT_EQ(Tell(*other, "open_session {}"), "");
  for (const std::string& session : {answer_.open_session().session_id(), std::string()}) {
    v1::MultiplyRequest request = Square();
    request.set_session_id(session);
    EXPECT_THAT(Multiply(request), StartsWith("5 REASON_NOT_FOUND"));
  }
  const auto second = Connect();
  EXPECT_EQ(Tell(*second, "open_session { session_id: '", session_, "' }"), "");
  EXPECT_THAT(Tell(*second, "region { release: '", region_, "' }"), HasSubstr("has no region"));
  EXPECT_EQ(Multiply(Square()), "");

  socket_.reset();
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
  EXPECT_THAT(Multiply(Square()), StartsWith("5 REASON_NOT_FOUND"));
}

TEST_F(RegionProtocol, WrongCallsAreRefusedAndLoseNothing) {
  const auto create = [&](int64_t bytes) {
    return Tell(*socket_, "region { create: ", bytes, " }");
  };
  const auto second = Connect();
  EXPECT_THAT(Tell(*second, "region { create: 4096 }"), HasSubstr("a session that is open"));
  EXPECT_THAT(Tell(*second, "open_session { session_id: '000000000000-s1' }"),
              HasSubstr("the server restarted"));
  second->Send("\xff\xff", {});
  EXPECT_FALSE(second->Receive());
  EXPECT_THAT(Tell(*socket_, "open_session {}"), HasSubstr("has a session already"));
  EXPECT_THAT(create(-1), HasSubstr("at least 1"));
  EXPECT_THAT(create(INT64_MAX), HasSubstr("--shared-memory of 32 MiB"));
  EXPECT_EQ(Multiply(Square()), "");

  EXPECT_EQ(create(1), "");
  region_ = answer_.region_id();
  EXPECT_THAT(Multiply(Square()), HasSubstr("has not been pinned"));
  for (int regions = 2; regions < 256; ++regions) ASSERT_EQ(create(1), "");
  EXPECT_THAT(create(1), HasSubstr("256 regions, which is its limit"));
}

TEST_F(RegionProtocol, TheSocketTakesProductsToo) {
  const auto multiply = [&](const v1::MultiplyRequest& request) {
    return Tell(*socket_, "multiply { ", request.DebugString(), " }");
  };
  EXPECT_EQ(multiply(OuterProduct(1, 3)), "");
  EXPECT_THAT(Floats(answer_.multiply().data()), ElementsAre(2, 2, 2));
  EXPECT_EQ(multiply(Square()), "");
  EXPECT_THAT(floats().subspan(64, 4), ElementsAre(7, 10, 15, 22));
  EXPECT_THAT(multiply(With(OuterProduct(2, 3), "transpose_a: true")), HasSubstr("must match"));
  EXPECT_EQ(multiply(OuterProduct(1000, 1000)), "");  // More than the socket holds.
  EXPECT_EQ(Floats(answer_.multiply().data()), std::vector<float>(1'000'000, 2));
  EXPECT_EQ(BytesInUse(), 4096);
}

TEST_F(RegionProtocol, ClosingTheSocketCancelsItsProducts) {
  EXPECT_EQ(Tell(*socket_, "region { create: 2000000 }"), "");
  region_ = answer_.region_id();
  EXPECT_EQ(Tell(*socket_, "region { pin: '", region_, "' }"), "");
  v1::MultiplyStreamRequest request;
  *request.mutable_multiply() = EndlessProduct();
  request.mutable_multiply()->set_session_id(session_);
  v1::Product& product = *request.mutable_multiply()->mutable_product();
  for (v1::Operand* operand : {product.mutable_a(), product.mutable_b()}) {
    operand->mutable_region()->set_region_id(region_);
    operand->mutable_region()->set_byte_count(2'000'000);
  }
  for (int i = 0; i < 2; ++i) socket_->Send(request.SerializeAsString(), {});
  ASSERT_TRUE(Eventually([&] { return daemon_.client().Info().jobs == 2; }));
  socket_.reset();
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

// Fields come in any order and may repeat, slices are cut anywhere, and bytes may be damaged.
TEST(Chunk, IsReadAsProtobufReadsIt) {
  Random random(5);
  int valid = 0;
  for (int i = 0; i < 2000; ++i) {
    std::string bytes;
    for (int64_t fields = random.Between(0, 5); fields > 0; --fields) {
      v1::WriteMatrixRequest one;
      const std::string text(random.Between(1, 300), static_cast<char>(random.Between('a', 'z')));
      if (random.OneIn(2)) one.set_data(text);
      if (random.OneIn(3)) one.set_matrix_id(text.substr(0, 9));
      if (random.OneIn(3)) one.set_byte_offset(random.Between(1, INT32_MAX));
      bytes += one.SerializeAsString();
    }
    if (random.OneIn(4)) bytes.resize(random.Between(0, std::ssize(bytes)));
    if (random.OneIn(4) && !bytes.empty()) bytes[0] = static_cast<char>(random.Between(0, 127));
    std::vector<grpc::Slice> slices;
    for (size_t at = 0; at < bytes.size(); at += slices.back().size()) {
      slices.emplace_back(bytes.substr(at, random.Between(1, 100)));
    }

    v1::WriteMatrixRequest expected;
    v1::WriteMatrixRequest head;
    const auto read = [&] {
      const wire::Chunk chunk({slices.data(), slices.size()}, 3, head);
      std::string data;
      for (const auto piece : chunk.pieces()) data += wire::AsString(piece);
      EXPECT_EQ(chunk.size(), std::ssize(data));
      head.set_data(data);
    };
    if (!expected.ParseFromString(bytes)) {
      EXPECT_THROW(read(), Error) << "case " << i;
      continue;
    }
    ++valid;
    read();
    ASSERT_EQ(head.SerializeAsString(), expected.SerializeAsString()) << "case " << i;
  }
  EXPECT_GT(valid, 1000);
  EXPECT_LT(valid, 1900);
}

}  // namespace
}  // namespace gemm::test
