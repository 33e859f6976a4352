// Clients that stall, die, cancel or answer wrongly in mid-stream.
#include "tests/client/local/local_rig.h"
#include "tests/client/local/manual_client.h"
#include "tests/support/errors.h"
#include "tests/support/eventually.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

// The parameter is whether pieces go through a shared ring, or in messages.
class PiecesTest : public testing::TestWithParam<bool> {
 protected:
  PiecesTest() { manual_->Begin(given_.a, given_.b); }

  void ExpectOthersAreServed() {
    EXPECT_EQ(Values(rig_.NewClient().Multiply(given_.a.view(), given_.b.view())), given_.product);
  }

  // Serves pieces up to the first of the result, which it returns.
  wire::Piece ServeUntilResult() {
    while (true) {
      const wire::Piece piece = manual_->NextPiece().value();
      if (piece.to_client) return piece;
      manual_->Serve(piece);
    }
  }

  // The job's patience begins anew with each step that was still in flight.
  bool GivesDeviceMemoryBack() {
    return Eventually([this] {
      rig_.clock().Pass(Dispatcher::kLeastPatience);
      return rig_.DeviceBytes() == 0;
    });
  }

  LocalRig rig_{{.tiny_steps = true, .lanes = 1}, GetParam() ? 256 : 0};
  const Lendable given_;
  std::optional<ManualClient> manual_{rig_.address()};
};

TEST_P(PiecesTest, AClientThatStallsHoldsNoLaneAndSoonNoDeviceMemory) {
  manual_->ServeNext(3);
  manual_->Ping();
  ExpectOthersAreServed();
  rig_.clock().Pass(Dispatcher::kLeastPatience - 1ms);
  ExpectOthersAreServed();
  EXPECT_GT(rig_.DeviceBytes(), 0);
  rig_.clock().Pass(1ms);
  EXPECT_TRUE(Eventually([&] { return rig_.DeviceBytes() == 0; }));
  EXPECT_EQ(rig_.frontend().Info().jobs, 1);
  ExpectOthersAreServed();
  EXPECT_EQ(manual_->Finish(), given_.product);
}

TEST_P(PiecesTest, AClientThatStallsAgainAndAgainStillGetsItsResult) {
  for (int stall = 0; stall < 3; ++stall) {
    const wire::Piece piece = ServeUntilResult();
    ASSERT_TRUE(GivesDeviceMemoryBack());
    manual_->Serve(piece);
  }
  EXPECT_EQ(manual_->Finish(), given_.product);
}

TEST_P(PiecesTest, ALongStallDoesNotEarnPatienceForTheNext) {
  const wire::Piece piece = ServeUntilResult();
  ASSERT_TRUE(GivesDeviceMemoryBack());
  rig_.clock().Pass(10'000h);  // GivesDeviceMemoryBack cannot pass a quarter of this.
  manual_->Serve(piece);
  ServeUntilResult();
  EXPECT_TRUE(GivesDeviceMemoryBack());
}

TEST_P(PiecesTest, AClientThatDiesWhileSendingLeavesNothing) {
  manual_->ServeNext(5);
  manual_.reset();
  EXPECT_TRUE(rig_.Empties());
  EXPECT_TRUE(rig_.Rests());
  ExpectOthersAreServed();
}

TEST_P(PiecesTest, AClientThatDiesWhileReceivingLeavesNothing) {
  ServeUntilResult();
  manual_.reset();
  EXPECT_TRUE(rig_.Empties());
  EXPECT_TRUE(rig_.Rests());
  ExpectOthersAreServed();
}

TEST_P(PiecesTest, AClientThatDiesAfterItHasStalledLeavesNothing) {
  manual_->ServeNext(5);
  ASSERT_TRUE(GivesDeviceMemoryBack());
  manual_.reset();
  EXPECT_TRUE(rig_.Empties());
  EXPECT_TRUE(rig_.Rests());
}

TEST_P(PiecesTest, ACancelEndsTheJobThoughItsPiecesAreUnanswered) {
  manual_->ServeNext(5);
  manual_->Cancel();
  EXPECT_TRUE(Eventually([&] { return rig_.frontend().Info().jobs == 0; }));
  EXPECT_EQ(rig_.DeviceBytes(), 0);
  EXPECT_ERROR(manual_->Finish(), kCancelled);
  manual_->Begin(given_.a, given_.b);
  EXPECT_EQ(manual_->Finish(), given_.product);
  EXPECT_TRUE(rig_.Rests());
  manual_.reset();
  EXPECT_TRUE(rig_.Empties());
}

TEST_P(PiecesTest, APieceOfTheWrongSizeFailsItsProductAlone) {
  for (const int64_t excess : {-1, 1}) {
    const wire::Piece piece = manual_->NextPiece().value();
    manual_->Answer(piece, std::vector<std::byte>(piece.runs.bytes() + excess));
    EXPECT_REFUSED(manual_->Finish(), "a piece came with");
    manual_->Begin(given_.a, given_.b);
  }
  EXPECT_EQ(manual_->Finish(), given_.product);
}

TEST_P(PiecesTest, AnswersForPiecesThatAreNotAwaitedChangeNothing) {
  const wire::Piece first = manual_->NextPiece().value();
  const std::vector<std::byte> junk(first.runs.bytes(), std::byte{7});
  for (const uint64_t number : {uint64_t{0}, first.number + 1'000'000, UINT64_MAX}) {
    manual_->Answer({.number = number}, junk);
  }
  manual_->Serve(first);
  manual_->Answer(first, junk);
  EXPECT_EQ(manual_->Finish(), given_.product);
}

TEST_P(PiecesTest, OneClientCannotAnswerForAnother) {
  const wire::Piece first = manual_->NextPiece().value();
  ManualClient other(rig_.address());
  other.Begin(given_.a, given_.b);
  other.Answer(first, std::vector<std::byte>(GetParam() ? 0 : first.runs.bytes()));
  other.Ping();
  manual_->Serve(first);
  EXPECT_EQ(manual_->Finish(), given_.product);
}

INSTANTIATE_TEST_SUITE_P(, PiecesTest, testing::Bool(), [](const auto& shared) {
  return shared.param ? "InARing" : "InMessages";
});

}  // namespace
}  // namespace gemm::test
