// TLS files and tokens that change while the daemon runs.
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "client/src/session/link.h"
#include "common/os/clock.h"
#include "common/os/settings_file.h"
#include "gemm/v1/gemm.grpc.pb.h"
#include "server/rpc/gate.h"
#include "tests/support/authority.h"
#include "tests/support/endless.h"
#include "tests/support/errors.h"
#include "tests/support/ints.h"
#include "tests/support/watched_daemon.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class ReloadTest : public testing::Test {
 protected:
  static constexpr const char* kOld = "old-0123456789abcdef";
  static constexpr const char* kNew = "new-0123456789abcdef";
  static constexpr const char* kKept = "kept-0123456789abcdef";

  // As the daemon's rounds would, over `time` in which the files stay as they are.
  void Elapse(Gate& gate, Duration time) {
    gate.Reread(now_, false);
    gate.Reread(now_ += time, false);
  }
  static bool Knows(const Gate& gate, const std::string& token) {
    return !ErrorOf([&] { gate.Identify(token, ""); });
  }
  void WriteTokens(const std::string& alice) const {
    folder_.Write("tokens", Cat("alice ", alice, "\nbob ", kKept, "\n"));
  }

  void SetUp() override { WriteTokens(kOld); }

  TemporaryFolder folder_;
  const std::string tokens_ = folder_ / "tokens";
  Time now_;
};

TEST_F(ReloadTest, OnlyTheTokensThatAreGoneOrRenamedAreRevoked) {
  Gate gate({.tokens = tokens_});
  const std::stop_token alice = gate.Identify(kOld, "").revoked;
  const std::stop_token bob = gate.Identify(kKept, "").revoked;
  WriteTokens(kNew);
  Elapse(gate, 1s);
  EXPECT_FALSE(Knows(gate, kOld));
  EXPECT_EQ(gate.Identify(kNew, "").caller, "alice");
  EXPECT_TRUE(alice.stop_requested());
  EXPECT_FALSE(bob.stop_requested());

  folder_.Write("tokens", Cat("carol ", kKept));
  Elapse(gate, 1s);
  EXPECT_TRUE(bob.stop_requested());
  EXPECT_EQ(gate.Identify(kKept, "").caller, "carol");
}

TEST_F(ReloadTest, AFileOfTokensThatIsHalfWrittenWrongOrMissingChangesNothing) {
  Gate gate({.tokens = tokens_});
  const std::stop_token bob = gate.Identify(kKept, "").revoked;
  folder_.Write("tokens", "alice old-0");
  Elapse(gate, 100ms);
  EXPECT_FALSE(Knows(gate, "old-0"));
  folder_.Write("tokens", "");
  Elapse(gate, 4s);
  folder_.Write("tokens", Cat("alice ", kOld, "\nalice ", kNew, "\nthree words ", kKept, "\n"));
  Elapse(gate, 1h);
  std::filesystem::remove(tokens_);
  Elapse(gate, 1h);
  ASSERT_EQ(mkfifo(tokens_.c_str(), 0600), 0);  // Opening it would block.
  Elapse(gate, 1h);
  EXPECT_TRUE(Knows(gate, kOld));
  EXPECT_FALSE(Knows(gate, kNew));
  EXPECT_FALSE(bob.stop_requested());
}

TEST_F(ReloadTest, AWrongOrCutFileAddsNoTokenButStillRevokesThoseThatAreGone) {
  Gate gate({.tokens = tokens_});
  for (const std::string& rest : {Cat("# alice ", kOld, "\ncarol smith ", kNew), Cat("alice ol")}) {
    folder_.Write("tokens", Cat("bob ", kKept, "\n", rest));
    Elapse(gate, 1s);
    EXPECT_TRUE(Knows(gate, kKept));
    for (const char* token : {kOld, kNew, "ol"}) EXPECT_FALSE(Knows(gate, token)) << token;
    WriteTokens(kOld);
    Elapse(gate, 1s);
    EXPECT_TRUE(Knows(gate, kOld));
  }
}

TEST_F(ReloadTest, TheLastTokenCanBeRemoved) {
  Gate gate({.tokens = tokens_});
  for (const auto& [text, time] : {std::pair("# nobody\n", 1s), {"", 5s}}) {
    folder_.Write("tokens", text);
    Elapse(gate, time);
    EXPECT_FALSE(Knows(gate, kOld));
    EXPECT_FALSE(Knows(gate, ""));
    WriteTokens(kOld);
    gate.Reread(now_, /*at_once=*/true);
    EXPECT_TRUE(Knows(gate, kOld));
  }
}

TEST_F(ReloadTest, TokensFromAPipeLast) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const Descriptor reading(ends[0]);
  std::ofstream(Cat("/dev/fd/", Descriptor(ends[1]).get())) << "alice " << kOld;
  Gate gate({.tokens = Cat("/dev/fd/", reading.get())});
  Elapse(gate, 1h);
  gate.Reread(now_, /*at_once=*/true);
  EXPECT_TRUE(Knows(gate, kOld));
}

TEST_F(ReloadTest, RevokingATokenEndsAllThatIsOpenWithIt) {
  const WatchedDaemon daemon({"--tokens", tokens_});
  const Client alice({.server = daemon.address(), .token = kOld});
  const Client bob({.server = daemon.address(), .retry_for = 0s, .token = kKept});
  const Job bobs = SubmitEndless(bob);
  const Job endless = SubmitEndless(alice);

  const auto channel = grpc::CreateChannel(daemon.address(), grpc::InsecureChannelCredentials());
  v1::Gemm::Stub stub(channel);
  std::array<grpc::ClientContext, 5> contexts;
  for (auto& context : contexts) context.AddMetadata("authorization", Cat("Bearer ", kOld));
  v1::WriteMatrixResponse written;
  const auto write = stub.WriteMatrix(contexts.data(), &written);
  v1::ReadMatrixRequest of_result;
  of_result.set_matrix_id(endless.id());
  const auto read = stub.ReadMatrix(&contexts[1], of_result);
  v1::WaitJobRequest for_job;
  for_job.set_job_id(endless.id());
  v1::WaitJobResponse waited;
  std::promise<grpc::Status> wait;
  stub.async()->WaitJob(&contexts[2], &for_job, &waited,
                        [&](const grpc::Status& status) { wait.set_value(status); });
  const auto stream = stub.MultiplyStream(&contexts[3]);
  const auto session = stub.OpenSession(&contexts[4], {});
  v1::OpenSessionResponse greeting;
  EXPECT_TRUE(session->Read(&greeting));
  LinkOptions options{.carrier = {.address = Address::Parse(daemon.address())}};
  options.carrier.credentials.token = kOld;
  const Link local(options);
  EXPECT_TRUE(local.is_local());

  WriteTokens(kNew);
  EXPECT_EQ(wait.get_future().get().error_code(), grpc::CANCELLED);
  EXPECT_EQ(read->Finish().error_code(), grpc::CANCELLED);
  EXPECT_EQ(stream->Finish().error_code(), grpc::CANCELLED);
  EXPECT_EQ(session->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return !write->Write({}); }));
  EXPECT_EQ(write->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return !local.alive(); }));

  EXPECT_ERROR(endless.Wait(), kUnauthenticated, "does not know this token");
  EXPECT_EQ(Client({.server = daemon.address(), .token = kNew}).Info().caller, "alice");
  EXPECT_FALSE(bobs.Status().error);
  EXPECT_THAT(daemon.log(), testing::Not(HasSubstr("0123456789abcdef")));
}

TEST_F(ReloadTest, AClientWhoseFileHasTheNewTokenKeepsItsMatrices) {
  const WatchedDaemon daemon({"--tokens", tokens_});
  const Client client({.server = daemon.address(), .token_file = folder_.Write("own", kOld)});
  Random random(3);
  const Ints small = Ints::Of(4, 4, random);
  const Ints tall = Ints::Of(100'000, 4, random);
  const StoredMatrix stored = client.Put(small.view());
  client.Multiply(tall.view(), stored);
  folder_.Write("own", kNew);
  WriteTokens(kNew);
  daemon.Reload();
  const Matrix product = client.Multiply(tall.view(), stored);
  EXPECT_EQ(Ints::Of(product.view()), tall * small);
}

TEST_F(ReloadTest, TlsFilesAreTakenOnlyAsAWholeGoodSet) {
  Authority authority;
  const Authority::Identity first = authority.Issue("/CN=server");
  const Authority::Identity second = authority.Issue("/CN=server");
  const std::array good = {ReadSettingsFile(first.cert), ReadSettingsFile(first.key),
                           ReadSettingsFile(authority.cert())};
  const auto write = [&](size_t index, const std::string& text) {
    return folder_.Write(Cat(index), text);
  };
  Gate gate({write(0, good[0]), write(1, good[1]), write(2, good[2])});
  const std::shared_ptr<const TlsSet> set = gate.tls();
  const std::vector<std::pair<size_t, std::string>> faults = {
      {0, ReadSettingsFile(second.cert)},    {0, ReadSettingsFile(authority.Expired(first))},
      {0, good[0] + good[2].substr(0, 200)}, {0, ""},
      {1, ReadSettingsFile(second.key)},     {1, good[1].substr(0, 100)},
      {2, good[2] + good[2].substr(0, 200)}, {2, ""}};
  for (const auto& [index, text] : faults) {
    write(index, text);
    Elapse(gate, 1h);
    EXPECT_EQ(gate.tls(), set) << text;
    std::filesystem::remove(folder_ / Cat(index));
    Elapse(gate, 1h);
    write(index, good.at(index));
    Elapse(gate, 1h);
    EXPECT_EQ(gate.tls(), set);
  }
  write(2, good[2] + good[0]);
  Elapse(gate, 1s);
  EXPECT_EQ(gate.tls()->client_authorities, good[2] + good[0]);
}

TEST_F(ReloadTest, TheLastGoodCertificateServesUntilItsSuccessorHasAKey) {
  Authority old;
  Authority next;
  const Authority::Identity served = old.Issue("/CN=server");
  const Authority::Identity renewed = next.Issue("/CN=server");
  WatchedDaemon daemon(
      {"--listen", "127.0.0.1:0", "--tls-cert", served.cert, "--tls-key", served.key});
  const auto trusting = [&](const Authority& authority) {
    return Client({.server = daemon.address(), .retry_for = 0s, .tls_ca = authority.cert()});
  };
  const Client earlier = trusting(old);
  EXPECT_TRUE(earlier.IsServing());

  std::filesystem::rename(renewed.cert, served.cert);
  EXPECT_THAT(daemon.Logged("keeping the last good TLS files"), HasSubstr("does not belong"));
  EXPECT_TRUE(trusting(old).IsServing());
  std::filesystem::rename(renewed.key, served.key);
  daemon.Logged("took the new TLS files");
  EXPECT_EQ(daemon.Count("keeping the last good"), 1);
  EXPECT_TRUE(trusting(next).IsServing());
  EXPECT_ERROR(trusting(old).Info(), kUnavailable, "handshake");
  EXPECT_TRUE(earlier.IsServing());  // It could not have connected again.
  daemon.Terminate();
  EXPECT_EQ(daemon.Wait().status, 0);
}

}  // namespace
}  // namespace gemm::test
