// Lent matrices and stripes, through generated stubs.
#include <map>
#include <set>

#include "tests/server/rpc/protocol_test.h"
#include "tests/support/ints.h"

namespace gemm::test {
namespace {

using testing::HasSubstr;

// A MultiplyStream that copies pieces as the schema's comments say.
class LendingStream {
 public:
  using Response = v1::MultiplyStreamResponse;

  LendingStream(Stub& stub, const std::string& token) {
    context_.AddMetadata("authorization", "Bearer " + token);
    context_.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
    stream_ = stub.MultiplyStream(&context_);
  }
  ~LendingStream() { Break(); }

  void Break() { context_.TryCancel(); }

  void Send(const std::string& text, const std::string& data = "") {
    auto request = Parse<v1::MultiplyStreamRequest>(text);
    request.set_data(data);
    EXPECT_TRUE(stream_->Write(request));
  }

  Response Next() {
    Response message;
    if (!stream_->Read(&message)) Fail(ErrorCode::kUnavailable, "the stream has ended");
    return message;
  }

  Response Ask(const std::string& text) {
    Send(text);
    return Next();
  }

  void Copy(const Response& message) {
    const v1::Piece& piece = message.piece();
    EXPECT_FALSE(piece.has_ring_offset());
    std::string& matrix = matrices.at(piece.matrix());
    const auto run = static_cast<size_t>(piece.run_bytes());
    std::string data;
    size_t taken = 0;
    for (const int64_t start : StartsOfRuns(piece)) {
      if (piece.to_client()) {
        matrix.replace(start, run, message.data(), taken, run);
        taken += run;
      } else {
        data.append(matrix, start, run);
      }
    }
    EXPECT_EQ(taken, message.data().size());
    if (piece.to_client()) received_.insert(piece.number());
    sent_bytes += std::ssize(data);
    Send(Cat("piece_done { number: ", piece.number(), " }"), data);
  }

  // Copies pieces until a call has its answer, and all that this announces.
  Response Finish() {
    std::optional<Response> answer;
    while (!answer || std::ssize(received_) < answer->pieces()) {
      const Response message = Next();
      if (message.has_piece()) {
        Copy(message);
      } else {
        answer = message;
      }
    }
    received_.clear();
    return *answer;
  }

  // Answers each piece with these `fields` and `data`, until a call has its answer.
  Response FinishWith(const std::string& fields, const std::string& data = "") {
    Response message = Next();
    for (; message.has_piece(); message = Next()) {
      Send(Cat("piece_done { number: ", message.piece().number(), " ", fields, " }"), data);
    }
    return message;
  }

  std::map<int, std::string> matrices;
  int64_t sent_bytes = 0;

 private:
  static std::vector<int64_t> StartsOfRuns(const v1::Piece& piece) {
    std::vector<int64_t> starts = {piece.byte_offset()};
    for (const v1::Piece::Repeat& repeat : piece.repeats()) {
      const std::vector<int64_t> inner = std::exchange(starts, {});
      for (int64_t i = 0; i < repeat.count(); ++i) {
        for (const int64_t start : inner) starts.push_back(start + (i * repeat.byte_pitch()));
      }
    }
    return starts;
  }

  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::MultiplyStreamRequest, Response>> stream_;
  std::set<uint64_t> received_;
};

struct TokensOfTwo {
  static constexpr const char* kOwn = "own-0123456789abcdef";
  static constexpr const char* kOthers = "other-0123456789abcdef";

  const TemporaryFolder folder;
  const std::string tokens = folder.Write("tokens", Cat("own ", kOwn, "\nother ", kOthers, "\n"));
};

// The device is so small that a product's pieces are blocks, and are asked for more than once.
class PieceProtocol : protected TokensOfTwo, public ProtocolTest {
 protected:
  PieceProtocol()
      : ProtocolTest({"--backend", "cpu", "--device-memory", "256KiB", "--tokens", tokens}) {
    stream_.matrices = {{0, BytesOf(a_)}, {1, BytesOf(b_)}, {4, std::string(product_.bytes(), 0)}};
  }

  static std::string BytesOf(const Ints& matrix) { return wire::AsString(matrix.view().bytes()); }
  static std::string ViewOf(const Ints& matrix) {
    return Cat("view { type: ELEMENT_TYPE_I32 layout: LAYOUT_ROW_MAJOR rows: ", matrix.rows,
               " columns: ", matrix.cols, " }");
  }

  std::string LentProduct(const std::string& output = "lent: true") const {
    return Cat("product { a { lent: true ", ViewOf(a_), " } b { lent: true ", ViewOf(b_),
               " } output { ", output, " } }");
  }
  std::string LentCall() const { return Cat("tag: 7 multiply { ", LentProduct(), " }"); }

  std::string CreateLike(const Ints& matrix) {
    return stream_.Ask(Cat("create_matrix { matrices { ", ViewOf(matrix), " } }"))
        .create_matrix()
        .matrix_ids(0);
  }

  bool Empties() const {
    return Eventually([&] {
      const ServerInfo info = watcher_.Info();
      return info.jobs == 0 && info.host_memory.used_bytes == 0 &&
             info.devices.at(0).memory.used_bytes == 0;
    });
  }

  void ExpectTheProduct() {
    const v1::MultiplyStreamResponse answer = stream_.Finish();
    ASSERT_TRUE(answer.has_multiply()) << answer.failure().message();
    EXPECT_EQ(answer.tag(), 7);
    EXPECT_EQ(answer.multiply().result_case(), v1::MultiplyResponse::RESULT_NOT_SET);
    EXPECT_TRUE(stream_.matrices[4] == BytesOf(product_));
  }

  Random random_{14};
  const Ints a_ = Ints::Of(300, 500, random_);
  const Ints b_ = Ints::Of(500, 400, random_);
  const Ints product_ = a_ * b_;
  const Client watcher_{{.server = daemon_.address(), .token = kOwn}};
  LendingStream stream_{stub_, kOwn};
};

TEST_F(PieceProtocol, OperandsAndTheResultAreLent) {
  stream_.Send(LentCall());
  ExpectTheProduct();
  EXPECT_TRUE(Empties());
}

TEST_F(PieceProtocol, LentScalesAreNumberedAfterTheResult) {
  const Ints rows = Ints::Of(product_.rows, 1, random_);
  const Ints cols = Ints::Of(1, product_.cols, random_);
  stream_.matrices[5] = BytesOf(rows);
  stream_.matrices[6] = BytesOf(cols);
  stream_.Send(Cat("multiply { product { a { lent: true ", ViewOf(a_), " } b { lent: true ",
                   ViewOf(b_), " } scale_a { matrix { lent: true ", ViewOf(rows),
                   " } } scale_b { matrix { lent: true ", ViewOf(cols),
                   " } } output { lent: true } } }"));
  ASSERT_TRUE(stream_.Finish().has_multiply());
  EXPECT_TRUE(stream_.matrices[4] == BytesOf(product_.Scaled(rows, cols)));
}

TEST_F(PieceProtocol, LentOperandsMayHaveAnInlineResult) {
  stream_.Send(Cat("multiply { ", LentProduct(""), " }"));
  EXPECT_TRUE(stream_.Finish().multiply().data() == BytesOf(product_));
}

TEST_F(PieceProtocol, MatricesAreFilledOnceAndReadInPieces) {
  const std::string b = CreateLike(b_);
  const std::string fill = Cat("fill_matrix { matrix_ids: ['", CreateLike(a_), "', '", b, "'] }");
  for (int round = 0; round < 2; ++round) {
    stream_.Send(fill);
    EXPECT_FALSE(stream_.Finish().has_failure());
    EXPECT_EQ(stream_.sent_bytes, a_.bytes() + b_.bytes());
  }
  stream_.matrices[0] = std::string(b_.bytes(), 0);
  stream_.Send(Cat("read_matrix { matrix_id: '", b, "' byte_offset: 8 }"));
  EXPECT_GT(stream_.Finish().pieces(), 0);
  EXPECT_TRUE(stream_.matrices[0] == std::string(8, 0) + BytesOf(b_).substr(8));
}

TEST_F(PieceProtocol, ThePiecesOfAStripeThatBreaksAreSentAgain) {
  const std::string id = stream_.Ask("open_session {}").open_session().stream_id();
  LendingStream stripe(stub_, kOwn);
  ASSERT_FALSE(stripe.Ask(Cat("join: '", id, "'")).has_failure());
  EXPECT_THAT(stripe.Ask("get_server_info {}").failure().message(), HasSubstr("only pieces"));
  stream_.Send(LentCall());
  const v1::MultiplyStreamResponse unanswered = stripe.Next();
  EXPECT_TRUE(unanswered.has_piece());
  EXPECT_EQ(unanswered.tag(), 7);
  stripe.Break();
  ExpectTheProduct();
  EXPECT_TRUE(Empties());
}

TEST_F(PieceProtocol, AStripeCarriesPieces) {
  const std::string id = stream_.Ask("open_session {}").open_session().stream_id();
  const std::string a = CreateLike(a_);  // One piece.
  LendingStream stripe(stub_, kOwn);
  stripe.matrices = stream_.matrices;
  ASSERT_FALSE(stripe.Ask(Cat("join: '", id, "'")).has_failure());
  stream_.Send(Cat("fill_matrix { matrix_ids: '", a, "' }"));
  stripe.Copy(stripe.Next());
  EXPECT_FALSE(stream_.Finish().has_failure());
  EXPECT_EQ(stripe.sent_bytes, a_.bytes());
  EXPECT_EQ(stream_.sent_bytes, 0);
}

TEST_F(PieceProtocol, OnlyItsOwnCallerJoinsAStreamAndOnlyAsTheFirstCall) {
  const std::string join =
      Cat("join: '", stream_.Ask("open_session {}").open_session().stream_id(), "'");
  LendingStream others(stub_, kOthers);
  EXPECT_EQ(others.Ask(join).failure().reason(), v1::REASON_NOT_FOUND);
  LendingStream late(stub_, kOwn);
  EXPECT_EQ(late.Ask("join: 'none'").failure().reason(), v1::REASON_NOT_FOUND);
  late.Ask("get_server_info {}");
  EXPECT_THAT(late.Ask(join).failure().message(), HasSubstr("the first call"));
  EXPECT_THAT(stream_.Ask(join).failure().message(), HasSubstr("has a session already"));
  stream_.Send(LentCall());
  ExpectTheProduct();
}

TEST_F(PieceProtocol, ACancelEndsOneCallAndTheStreamGoesOn) {
  stream_.Send(LentCall());
  const v1::MultiplyStreamResponse first = stream_.Next();
  ASSERT_TRUE(first.has_piece());
  stream_.Send("tag: 8 cancel: true");
  stream_.Send("tag: 7 cancel: true");
  stream_.Copy(first);
  const v1::MultiplyStreamResponse answer = stream_.Finish();
  EXPECT_EQ(answer.tag(), 7);
  EXPECT_EQ(answer.failure().reason(), v1::REASON_CANCELLED);
  stream_.Send(LentCall());
  ExpectTheProduct();
  EXPECT_TRUE(Empties());
}

TEST_F(PieceProtocol, AStreamThatBreaksWithPiecesUnansweredLeavesNothing) {
  ASSERT_TRUE(stream_.Ask(LentCall()).has_piece());
  stream_.Break();
  EXPECT_TRUE(Empties());
}

TEST_F(PieceProtocol, APieceOfTheWrongSizeOrOneThatIsDroppedFailsItsCall) {
  const std::string id = CreateLike(a_);
  for (const std::string& call : {Cat("fill_matrix { matrix_ids: '", id, "' }"), LentCall()}) {
    for (const size_t bytes : {0, 3, 2'000'000}) {
      LendingStream stream(stub_, kOwn);
      stream.Send(call);
      const v1::Failure failure = stream.FinishWith("", std::string(bytes, 1)).failure();
      EXPECT_EQ(failure.reason(), v1::REASON_INVALID_ARGUMENT);
      EXPECT_THAT(failure.message(), HasSubstr(Cat("a piece came with ", bytes, " bytes")));
    }
    LendingStream stream(stub_, kOwn);
    stream.Send(call);
    EXPECT_EQ(stream.FinishWith("dropped: true").failure().reason(), v1::REASON_CANCELLED);
  }
  EXPECT_FALSE(
      stream_.Ask(Cat("get_matrix { matrix_id: '", id, "' }")).get_matrix().matrix().ready());
  stream_.Ask(Cat("delete_matrix { matrix_ids: '", id, "' }"));
  EXPECT_TRUE(Empties());
}

TEST_F(PieceProtocol, AnAnswerForAPieceThatIsNotOpenIsIgnored) {
  stream_.Send("piece_done { number: 1 }", "early");
  const v1::MultiplyStreamResponse first = stream_.Ask(LentCall());
  stream_.Copy(first);
  stream_.Send(Cat("piece_done { number: ", first.piece().number(), " }"), "again");
  ExpectTheProduct();
}

TEST_F(PieceProtocol, WhatCannotBeLentIsRefused) {
  const auto refusal = [&](const std::string& call) {
    return stream_.Ask(call).failure().message();
  };
  EXPECT_THAT(refusal(Cat("submit_job { ", LentProduct(), " }")), HasSubstr("only a multiply"));
  EXPECT_THAT(refusal(Cat("multiply { ", LentProduct("lent: true keep: true"), " }")),
              HasSubstr("is not stored"));
  const v1::MultiplyRequest padded =
      With(Parse<v1::MultiplyRequest>(LentProduct()), "a { view { leading_dimension: 501 } }");
  EXPECT_THAT(refusal(Cat("multiply { ", padded.DebugString(), " }")), HasSubstr("is packed"));
  EXPECT_THAT(refusal("multiply { product { a { lent: true } } }"), HasSubstr("view"));
  EXPECT_THAT(refusal("fill_matrix {}"), HasSubstr("0 matrices"));
  stream_.Ask("open_session {}");
  EXPECT_THAT(refusal("region { create: 4096 }"), HasSubstr(".shm socket"));
  EXPECT_TRUE(Empties());
}

TEST_F(ProtocolTest, AUnaryCallLendsNothing) {
  for (const char* change : {"a { lent: true }", "output { lent: true }"}) {
    EXPECT_THAT(Multiply(With(OuterProduct(2, 2), change)), IsRefusal("on a MultiplyStream"));
  }
}

}  // namespace
}  // namespace gemm::test
