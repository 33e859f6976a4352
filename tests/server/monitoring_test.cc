// The log and the metrics of a real daemon.
#include <csignal>
#include <nlohmann/json.hpp>

#include "common/base/text.h"
#include "server/log_limit.h"
#include "tests/support/authority.h"
#include "tests/support/endless.h"
#include "tests/support/errors.h"
#include "tests/support/ints.h"
#include "tests/support/raw_socket.h"
#include "tests/support/relay.h"
#include "tests/support/watched_daemon.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class MonitoringTest : public testing::Test {
 protected:
  // Throws if any line is not an object with a time, a level and a message.
  static std::vector<nlohmann::json> Parse(std::string_view log) {
    std::vector<nlohmann::json> lines;
    for (const std::string_view line : Split(Trim(log), '\n')) {
      const nlohmann::json& entry = lines.emplace_back(nlohmann::json::parse(line));
      EXPECT_THAT(entry.at("time").get<std::string>(),
                  testing::MatchesRegex("[-0-9]{10}T[:.0-9]{15}Z"));
      EXPECT_TRUE(entry.at("level").is_string() && entry.at("message").is_string());
    }
    return lines;
  }

  TemporaryFolder folder_;
  Random random_{6};
  const Ints small_ = Ints::Of(4, 4, random_);
};

TEST_F(MonitoringTest, MetricsCountWhatHappened) {
  const WatchedDaemon daemon({"--host-memory", "64MiB", "--max-jobs", "7"});
  const Client client(daemon.address());
  const Ints tall = Ints::Of(1 << 17, 4, random_);
  client.Multiply(small_.view(), small_.view());
  client.Multiply(tall.view(), small_.view());
  const Relay relay({daemon.address()});
  const Client over_grpc(relay.address());
  const StoredMatrix stored = over_grpc.Put(tall.view());
  over_grpc.Get(stored.Block(0, 0, 2, 4));
  const auto bytes = [&](const char* direction, const char* transport) {
    return daemon.Metric(Cat(R"(gemmd_transferred_bytes_total{direction=")", direction,
                             R"(",transport=")", transport, R"("})"));
  };
  EXPECT_EQ(bytes("in", "inline"), 3 * 64);
  EXPECT_EQ(bytes("out", "inline"), 64);
  EXPECT_EQ(bytes("in", "shared-memory"), tall.bytes());
  EXPECT_EQ(bytes("out", "shared-memory"), tall.bytes());
  EXPECT_EQ(bytes("in", "stream"), tall.bytes());
  EXPECT_EQ(bytes("out", "stream"), 32);
  EXPECT_GE(daemon.Metric(R"(gemmd_pool_used_bytes{pool="host"})"), tall.bytes());
  EXPECT_GT(daemon.Metric(R"(gemmd_job_phase_seconds_sum{phase="computing"})"), 0);

  const Job endless = SubmitEndless(client);
  EXPECT_EQ(daemon.Metric("gemmd_queue_depth"), 1);
  EXPECT_ERROR(client.Multiply(endless, endless, {.timeout = 50ms}), kDeadlineExceeded);
  endless.Cancel();
  EXPECT_ERROR(client.MultiplyAndKeep(stored, stored.Transposed()), kTooLarge);
  EXPECT_ERROR(client.Find("none"), kNotFound);
  const std::vector<std::pair<std::string, double>> expected = {
      {R"(gemmd_jobs_total{outcome="succeeded"})", 2},
      {R"(gemmd_jobs_total{outcome="failed"})", 1},
      {R"(gemmd_jobs_total{outcome="cancelled"})", 1},
      {R"(gemmd_job_phase_seconds_count{phase="queued"})", 4},
      {R"(gemmd_flops_total{dtype="i32"})", (4 + tall.rows) * 16 * 2},
      {R"(gemmd_flops_total{dtype="i8"})", 0},
      {R"(gemmd_refusals_total{reason="too_large"})", 1},
      {R"(gemmd_refusals_total{reason="not_found"})", 1},
      {R"(gemmd_pool_limit_bytes{pool="host"})", 64 << 20},
      {"gemmd_queue_limit", 7},
      {"gemmd_ready", 1}};
  for (const auto& [series, value] : expected) EXPECT_EQ(daemon.Metric(series), value) << series;
  EXPECT_EQ(daemon.Get("/other").status, 404);
}

TEST_F(MonitoringTest, ASecondDaemonOnTheMetricsPortIsRefused) {
  const WatchedDaemon first;
  const Ended second = Process(folder_, {"gemmd", "--parent-pid", "-1", "--backend", "cpu",
                                         "--metrics", first.metrics_address()})
                           .Wait();
  EXPECT_EQ(second.status, 1);
  EXPECT_THAT(second.err, HasSubstr("--metrics: cannot listen on"));
}

TEST_F(MonitoringTest, SilentAndSlowPeersDoNotHoldUpTheProbes) {
  const WatchedDaemon daemon({}, "gemmd", "ulimit -n 128");
  std::vector<Descriptor> peers;
  for (const char* start : {"", "GET /metrics HTTP/1.1\r\nHost: "}) {
    for (int i = 0; i < 200; ++i) {
      peers.push_back(ConnectRaw(daemon.metrics_address()));
      SendRaw(peers.back(), start);
    }
    for (const char* path : {"/healthz", "/readyz", "/metrics"}) {
      EXPECT_EQ(daemon.Get(path).status, 200) << path;
    }
  }
  // The probes did not wait for the slow ones to be given up: the last of them is still served.
  SendRaw(peers.back(), "x\r\n\r\n");
  EXPECT_THAT(ReadToEnd(peers.back()), HasSubstr("\ngemmd_ready 1"));
  EXPECT_TRUE(Client(daemon.address()).IsServing());
}

TEST_F(MonitoringTest, ItAnswersTheRequestsThatProbesSend) {
  const WatchedDaemon daemon;
  const auto answer = [&](const std::string& request) {
    const Descriptor socket = ConnectRaw(daemon.metrics_address());
    SendRaw(socket, request);
    return ReadToEnd(socket);
  };
  for (const char* request :
       {"GET /readyz HTTP/1.0\r\n\r\n", "GET /healthz?verbose HTTP/1.1\nHost: a\n\n"}) {
    EXPECT_THAT(answer(request), testing::MatchesRegex("HTTP/1.1 200 OK\r\n.*\r\n\r\nok\n"));
  }
  EXPECT_THAT(answer("HEAD /readyz HTTP/1.1\r\n\r\n"),
              testing::MatchesRegex("HTTP/1.1 200 .*Content-Length: 3\r\n.*\r\n\r\n"));
  for (const char* request : {"POST /metrics HTTP/1.1\r\n\r\n", "\n\n", "GET\r\n\r\n"}) {
    EXPECT_THAT(answer(request), testing::StartsWith("HTTP/1.1 400 "));
  }
  EXPECT_EQ(answer(std::string(40'000, 'x')), "");
}

TEST_F(MonitoringTest, TheTextLogNamesJobsAndTheirCallers) {
  const WatchedDaemon daemon;
  const std::string id = Client(daemon.address()).Submit(small_.view(), small_.view()).id();
  const std::string line = Cat("job ", id, " of 'uid:", geteuid(), "' succeeded: 4x4 i32, k = 4");
  EXPECT_TRUE(Eventually([&] { return daemon.log().find(line) != std::string::npos; }))
      << daemon.log();
}

TEST_F(MonitoringTest, EachLineOfTheJsonLogIsAnObjectWhateverCallersAreCalled) {
  Authority authority;
  const Authority::Identity server = authority.Issue("/CN=server");
  const Authority::Identity odd = authority.Issue(R"(/CN=a"},{"job":"x {} %s)");
  WatchedDaemon daemon({"--log-format", "json", "--listen", "127.0.0.1:0", "--tls-cert",
                        server.cert, "--tls-key", server.key, "--tls-client-ca", authority.cert()});
  EXPECT_ERROR(Client(daemon.address()).Info(), kUnavailable);  // gRPC has a word to say on that.
  const Job job = Client({.server = daemon.address(),
                          .tls_ca = authority.cert(),
                          .tls_cert = odd.cert,
                          .tls_key = odd.key})
                      .Submit(small_.view(), small_.view());
  job.Wait();
  const std::string& id = job.id();
  daemon.Signal(SIGINT);
  std::vector<nlohmann::json> lines = Parse(daemon.Wait().err);
  std::erase_if(lines, [](const nlohmann::json& line) { return !line.contains("job"); });
  ASSERT_EQ(lines.size(), 1);
  EXPECT_EQ(lines[0]["job"], id);
  EXPECT_THAT(lines[0]["message"].get<std::string>(), HasSubstr("{} %s"));
}

TEST_F(MonitoringTest, AFailureToStartIsJsonToo) {
  const Ended ended = Process(folder_, {"gemmd", "--log-format", "json", "--log-level", "off",
                                        "--parent-pid", "-1", "--listen", "0.0.0.0:0"})
                          .Wait();
  EXPECT_EQ(ended.status, 2);
  EXPECT_THAT(Parse(ended.err).at(0)["message"].get<std::string>(), HasSubstr("--insecure"));
}

TEST(LogLimit, AllowsSoManyLinesEachSecond) {
  LogLimit limit("tests");
  const std::chrono::steady_clock::time_point start(1h);
  int allowed = 0;
  for (int i = 0; i < 500; ++i)
    allowed += limit.Allows(spdlog::level::err, start + (i * 1ms)) ? 1 : 0;
  EXPECT_EQ(allowed, LogLimit::kLinesPerSecond);
  EXPECT_TRUE(limit.Allows(spdlog::level::err, start + 1s));
}

}  // namespace
}  // namespace gemm::test
