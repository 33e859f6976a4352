// Real daemons that are told to stop, or whose device fails, and peers that stall or are killed.
#include <csignal>
#include <future>

#include "common/base/arithmetic.h"
#include "server/device/cuda/cuda_device.h"
#include "server/device/pool.h"
#include "tests/support/endless.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/ints.h"
#include "tests/support/relay.h"
#include "tests/support/watched_daemon.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr const char* kHostBytes = R"(gemmd_pool_used_bytes{pool="host"})";
constexpr const char* kUploaded =
    R"(gemmd_transferred_bytes_total{direction="in",transport="stream"})";

class ShutdownTest : public testing::Test {
 protected:
  Ended Cli(const WatchedDaemon& daemon, std::vector<std::string> words) {
    words.insert(words.begin(), {"gemm-client", "--server", daemon.address()});
    return Process(folder_, words).Wait();
  }

  void ExpectExitAfterFault(const std::string& backend, const std::string& cause) {
    WatchedDaemon daemon({"--backend", backend, "--grace", "1h"}, "breakable_gemmd");
    const Client client({.server = daemon.address(), .retry_for = 0s});
    EXPECT_EQ(Values(client.Multiply(small_.view(), small_.view())), small_ * small_);
    // Nobody collects this one, so the daemon stays for a few seconds.
    client.Submit(small_.view(), small_.view()).id();
    const Job running = SubmitEndless(client);
    const Job waiting = client.Submit(running, running);
    ASSERT_TRUE(Eventually([&] { return running.Status().state == JobState::kRunning; }));
    EXPECT_EQ(daemon.Get("/healthz").status, 200);

    daemon.Signal(SIGUSR1);
    EXPECT_ERROR(running.Wait(), kDeviceFailure, cause);
    EXPECT_THAT(ErrorOf([&] { waiting.Wait(); }).value().what(), HasSubstr(cause));
    EXPECT_TRUE(Eventually([&] { return !client.IsServing(); }));
    for (const char* probe : {"/healthz", "/readyz"}) {
      EXPECT_EQ(daemon.Get(probe).status, 503);
      EXPECT_THAT(daemon.Get(probe).body, HasSubstr(cause));
    }
    EXPECT_ERROR(client.Multiply(small_.view(), small_.view()), kUnavailable, cause);
    const Ended ended = daemon.Wait();
    EXPECT_EQ(ended.status, 1);
    EXPECT_THAT(ended.err, HasSubstr(cause));
  }

  TemporaryFolder folder_;
  Random random_{4};
  const Ints small_ = Ints::Of(4, 4, random_);
  const Ints tall_ = Ints::Of(400'000, 4, random_);
};

TEST_F(ShutdownTest, WithNothingToCollectItDoesNotWaitForItsGrace) {
  WatchedDaemon daemon({"--grace", "1h"});
  const Client client(daemon.address());
  const StoredMatrix stored = client.Put(tall_.view(), {.name = "w"});
  const StoredMatrix kept = client.MultiplyAndKeep(stored, small_.view());
  const Job job = client.Submit(stored, small_.view());
  EXPECT_EQ(Values(job.Wait()), tall_ * small_);
  daemon.Terminate();
  EXPECT_EQ(daemon.Wait().status, 0);
}

TEST_F(ShutdownTest, ResultsCanBeCollectedByNewProcessesAndThenItExits) {
  for (const std::string& address : {"unix:" + folder_ / "s", std::string("127.0.0.1:0")}) {
    WatchedDaemon daemon({"--grace", "1h", "--listen", address});
    const std::string small = Client(daemon.address()).Submit(small_.view(), small_.view()).id();
    const std::string large = Client(daemon.address()).Submit(tall_.view(), small_.view()).id();
    EXPECT_EQ(daemon.Get("/readyz").status, 200);
    daemon.Terminate();
    EXPECT_EQ(daemon.Get("/readyz").status, 503);
    EXPECT_EQ(daemon.Get("/healthz").status, 200);
    EXPECT_EQ(Cli(daemon, {"health"}).out, "not serving\n");
    // A program that never saw it serve does not wait for it.
    const Ended refused = Cli(daemon, {"--retry-for", "1h", "submit", "[2]", "[3]"});
    EXPECT_EQ(refused.status, 1);
    EXPECT_THAT(refused.err, HasSubstr("stopping"));

    EXPECT_EQ(Cli(daemon, {"wait", small}).status, 0);
    EXPECT_EQ(Values(Client(daemon.address()).FindJob(large).Wait()), tall_ * small_);
    const Ended ended = daemon.Wait();
    EXPECT_EQ(ended.status, 0);
    EXPECT_THAT(ended.err, testing::Not(HasSubstr("grace period is over")));
  }
}

TEST_F(ShutdownTest, AnUploadThatHadBegunGetsItsProduct) {
  WatchedDaemon daemon({"--grace", "1h"});
  // The first connection carries a part of the upload, and then nothing.
  Relay relay(daemon.address(), 4 * kMiB, Relay::Fault::kLose);
  const Client client({.server = relay.address(), .connections = 1});
  const Ints column = Ints::Of(4, 1, random_);
  auto product = std::async([&] { return client.Submit(tall_.view(), column.view()).Wait(); });
  ASSERT_TRUE(Eventually([&] { return relay.faults() > 0; }));
  daemon.Terminate();
  relay.CutAll();
  EXPECT_EQ(Values(product.get()), tall_ * column);
  EXPECT_EQ(daemon.Wait().status, 0);
}

TEST_F(ShutdownTest, ALentProductGoesOnFromItsUploadOrDownload) {
  const Ints column = Ints::Of(2000, 1, random_);
  const Ints row = Ints::Of(1, 1000, random_);
  for (const auto& [a, b] : {std::pair{&tall_, &small_}, {&column, &row}}) {
    WatchedDaemon daemon({"--grace", "1h"});
    Relay relay(daemon.address(), 2 * kMiB, Relay::Fault::kHold);
    const Client client({.server = relay.address(), .retry_for = 0s, .connections = 1});
    auto product = std::async([&] { return client.Multiply(a->view(), b->view()); });
    ASSERT_TRUE(Eventually([&] { return relay.faults() > 0; }));
    daemon.Terminate();
    EXPECT_EQ(product.wait_for(500ms), std::future_status::timeout);
    relay.Heal();
    EXPECT_EQ(Values(product.get()), *a * *b);
    EXPECT_EQ(daemon.Wait().status, 0);
  }
}

TEST_F(ShutdownTest, ItWaitsForAResultThatIsSentButHasNotArrived) {
  const Ints rows = Ints::Of(3000, 4, random_);
  for (const bool interrupts : {false, true}) {
    WatchedDaemon daemon({"--grace", "1h"});
    const std::string id = Client(daemon.address()).Submit(rows.view(), small_.view()).id();
    Relay relay(daemon.address(), 8 * kKiB, Relay::Fault::kHold);
    const Job job = Client({.server = relay.address(), .retry_for = 0s}).FindJob(id);
    daemon.Terminate();
    auto result = std::async([&] { return job.Wait(); });
    ASSERT_TRUE(Eventually([&] { return relay.faults() > 0; }));
    EXPECT_EQ(result.wait_for(1500ms), std::future_status::timeout);
    EXPECT_EQ(daemon.Get("/healthz").status, 200);
    if (interrupts) {
      daemon.Signal(SIGINT);
      EXPECT_EQ(daemon.Wait().status, 0);
      relay.Heal();
    } else {
      relay.Heal();
      EXPECT_EQ(Values(result.get()), rows * small_);
      EXPECT_EQ(daemon.Wait().status, 0);
    }
  }
}

TEST_F(ShutdownTest, ARequestToTheMetricsPortThatNeverEndsDoesNotKeepIt) {
  WatchedDaemon daemon;
  const Process peer(folder_, {"/bin/bash", "-c",
                               R"(exec >/dev/tcp/127.0.0.1/$0; printf 'GET /metrics HTTP/1.1\r\n'
                         while printf 'a: b\r\n'; do sleep 0.1; echo sent >&2; done)",
                               Cat(Address::Parse(daemon.metrics_address()).port)});
  ASSERT_TRUE(Eventually([&] { return !peer.err().empty(); }));
  daemon.Terminate();
  EXPECT_EQ(daemon.Wait().status, 0);
}

TEST_F(ShutdownTest, TheEndOfTheGraceOrAnInterruptEndsWhatIsLeft) {
  for (const bool interrupts : {false, true}) {
    WatchedDaemon daemon({"--grace", interrupts ? "1h" : "100ms"});
    const Job job = SubmitEndless(Client({.server = daemon.address(), .retry_for = 0s}));
    daemon.Terminate();
    if (interrupts) daemon.Signal(SIGINT);
    EXPECT_ERROR(job.Wait(), kUnavailable);
    EXPECT_EQ(daemon.Wait().status, 0);
  }
}

TEST_F(ShutdownTest, AfterADeviceFaultJobsFailHealthStopsAndItExitsWith1) {
  ExpectExitAfterFault("cpu", "injected fault");
}

TEST_F(ShutdownTest, ARealStickyErrorOnTheGpuDoesTheSame) {
  SKIP_WITHOUT_GPU();
  ExpectExitAfterFault("cuda", "cudaErrorIllegalAddress");
}

TEST_F(ShutdownTest, AnIdleDaemonNoticesAStickyErrorOnTheGpu) {
  SKIP_WITHOUT_GPU();
  WatchedDaemon daemon({"--backend", "cuda"}, "breakable_gemmd");
  daemon.Signal(SIGUSR1);
  EXPECT_EQ(daemon.Wait().status, 1);
}

TEST_F(ShutdownTest, AProcessThatTakesTheGpusMemoryOnlySlowsJobsDown) {
  SKIP_WITHOUT_GPU();
  // With this budget, the block that the pool starts with is too small for the job.
  const WatchedDaemon daemon({"--backend", "cuda", "--device-memory", "4GiB"});
  const Client client(daemon.address());
  const Ints large = Ints::Of(1 << 26, 4, random_);
  const StoredMatrix stored = client.Put(large.view());
  EXPECT_EQ(Values(client.Multiply(small_.view(), small_.view())), small_ * small_);

  const std::unique_ptr<Device> rival = OpenCudaDevice(0, 1);
  Pool pool(rival->device_allocator(), INT64_MAX);
  std::vector<Pool::Block> taken;
  const int64_t free_bytes = rival->DefaultBudget() / 9 * 10;
  while (std::ssize(taken) < (free_bytes - kGiB) / (256 * kMiB)) {
    taken.push_back(pool.Take(256 * kMiB));
  }
  EXPECT_EQ(Values(client.Submit(stored, small_.view()).Wait()), large * small_);
  EXPECT_GT(daemon.Metric(R"(gemmd_out_of_memory_total{pool="device0"})"), 0);
  EXPECT_EQ(daemon.Get("/readyz").status, 200);
}

TEST_F(ShutdownTest, AStalledUploadIsReclaimedAndItsClientStartsOver) {
  const WatchedDaemon daemon({"--upload-timeout", "3s"});
  Relay relay(daemon.address(), 4 * kMiB, Relay::Fault::kLose);
  const Client client({.server = relay.address(), .connections = 1});
  auto stored = std::async([&] { return client.Put(tall_.view(), {.name = "w"}); });
  ASSERT_TRUE(Eventually([&] { return relay.faults() > 0; }));
  EXPECT_TRUE(Eventually([&] { return daemon.Metric("gemmd_stalled_uploads_total") == 1; }));
  EXPECT_EQ(daemon.Metric(kHostBytes), 0);
  relay.Heal();
  relay.CutAll();
  stored.get();
  const Client direct(daemon.address());
  EXPECT_EQ(Values(direct.Get(direct.Find("w"))), tall_);
}

// The client's pauses between its tries for a place in the queue outgrow the timeout.
TEST_F(ShutdownTest, AWholeUploadThatIsReclaimedBeforeItsProductStartsOverToo) {
  const WatchedDaemon daemon(
      {"--upload-timeout", "150ms", "--max-jobs", "1", "--shared-memory", "0"});
  const Client client({.server = daemon.address(), .retry_for = 1min, .connections = 1});
  const Job endless = SubmitEndless(client);
  const double earlier = daemon.Metric("gemmd_stalled_uploads_total");
  auto product = std::async([&] { return client.Submit(tall_.view(), small_.view()).Wait(); });
  EXPECT_TRUE(Eventually([&] { return daemon.Metric("gemmd_stalled_uploads_total") > earlier; }));
  endless.Cancel();
  EXPECT_EQ(Values(product.get()), tall_ * small_);
}

TEST_F(ShutdownTest, AClientThatIsKilledInADownloadLeavesNothing) {
  const WatchedDaemon daemon;
  const Relay relay(daemon.address(), kMiB, Relay::Fault::kLose);
  const Client direct(daemon.address());
  const Ints column = Ints::Of(4096, 1, random_);
  direct.MultiplyAndKeep(column.view(), column.view().Transposed(), {.name = "d"});
  {
    const Process client(folder_, {"gemm-client", "--server", relay.address(), "get", "@d", "-o",
                                   folder_ / "d.npy"});
    ASSERT_TRUE(Eventually([&] { return relay.faults() > 0; }));
    direct.Delete("d");
    EXPECT_GE(direct.Info().disk.used_bytes, 64 * kMiB);
  }
  EXPECT_TRUE(Eventually(
      [&] { return daemon.Metric(kHostBytes) == 0 && direct.Info().disk.used_bytes == 0; }));
  EXPECT_EQ(Cli(daemon, {"multiply", "[2]", "[3]"}).out, "6\n");
}

TEST_F(ShutdownTest, AProductOutlivesADaemonThatIsKilledInItsUploadOrDownload) {
  const std::vector<std::string> flags = {"--listen", "unix:" + folder_ / "s"};
  const Ints column = Ints::Of(2000, 1, random_);
  const Ints row = Ints::Of(1, 1000, random_);
  for (const auto& [a, b] : {std::pair{&tall_, &small_}, {&column, &row}}) {
    std::optional<WatchedDaemon> daemon(std::in_place, flags);
    Relay relay(daemon->address(), 2 * kMiB, Relay::Fault::kLose);
    const Client client({.server = relay.address(), .retry_for = 1min, .connections = 1});
    auto product = std::async([&] { return client.Multiply(a->view(), b->view()); });
    ASSERT_TRUE(Eventually([&] { return relay.faults() > 0; }));
    EXPECT_TRUE(a == &column || Eventually([&] { return daemon->Metric(kUploaded) > 0; }));
    relay.Heal();
    daemon.emplace(flags);  // The old one gets SIGKILL.
    EXPECT_EQ(Values(product.get()), *a * *b);
  }
}

}  // namespace
}  // namespace gemm::test
