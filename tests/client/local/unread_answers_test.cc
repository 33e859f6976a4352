// A client that sends calls, and reads nothing.
#include "server/rpc/conversation.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

// No write ends until the test says so.
struct CloggedCarrier final : Conversation::Carrier {
  void Read() override { may_read = true; }
  std::optional<bool> Write(Conversation::Message /*message*/) override {
    writing = true;
    ++writes;
    return std::nullopt;
  }
  void Finish(const std::optional<Error>& /*failure*/) override { finished = true; }
  void SetWorking(bool /*working*/) override {}
  void SetSession(const std::string& /*session*/) override {}
  bool evicted() const override { return false; }
  bool passes_files() const override { return false; }

  bool may_read = true;
  bool writing = false;
  int writes = 0;
  bool finished = false;
};

class UnreadAnswers : public testing::Test {
 protected:
  // How many of `request` the daemon reads, of up to twice its limit.
  int Flood(const v1::MultiplyStreamRequest& request) {
    const auto shared = std::make_shared<const v1::MultiplyStreamRequest>(request);
    int count = 0;
    for (; count < 2 * wire::kMaxCallsPerStream && std::exchange(carrier_.may_read, false); ++count)
      conversation_->Receive(shared, {});
    return count;
  }

  void EndWrite() {
    carrier_.writing = false;
    conversation_->Written(true);
  }

  void ExpectAllAreWritten(int messages) {
    conversation_->EndInput();
    while (carrier_.writing) EndWrite();
    EXPECT_EQ(carrier_.writes, messages);
    EXPECT_TRUE(carrier_.finished);
  }

  ServiceRig rig_;
  Switchboard switchboard_;
  CloggedCarrier carrier_;
  const std::shared_ptr<Conversation> conversation_ =
      std::make_shared<Conversation>(carrier_, rig_.frontend(), switchboard_, Peer{kCaller, ""});
};

TEST_F(UnreadAnswers, PauseTheReadingUntilOneIsTaken) {
  v1::MultiplyStreamRequest request;
  request.mutable_get_server_info();
  EXPECT_EQ(Flood(request), wire::kMaxCallsPerStream);
  EndWrite();
  EXPECT_EQ(Flood(request), 1);
  ExpectAllAreWritten(wire::kMaxCallsPerStream + 1);
}

TEST_F(UnreadAnswers, PiecesCountAmongThem) {
  for (int i = 0; i <= wire::kMaxCallsPerStream; ++i) conversation_->SendPiece({});
  v1::MultiplyStreamRequest request;
  request.mutable_piece_done();
  EXPECT_EQ(Flood(request), 1);  // It had been asked for before.
  EndWrite();
  EXPECT_TRUE(carrier_.may_read);
  ExpectAllAreWritten(wire::kMaxCallsPerStream + 1);
}

}  // namespace
}  // namespace gemm::test
