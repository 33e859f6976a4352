// The daemon and its clients, where ulimit leaves them little.
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <list>

#include "client/src/session/link.h"
#include "common/base/arithmetic.h"
#include "server/rpc/connections.h"
#include "server/rpc/server.h"
#include "tests/support/authority.h"
#include "tests/support/endless.h"
#include "tests/support/errors.h"
#include "tests/support/ints.h"
#include "tests/support/raw_socket.h"
#include "tests/support/service_rig.h"
#include "tests/support/watched_daemon.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

// Each connection has a thread that closes it when it is shut down, as the daemon's servers do.
class ConnectionLimitTest : public testing::Test {
 protected:
  struct Served {
    std::string name;
    std::jthread server;
    Descriptor client;
  };

  // Returns the name, or nothing if it was refused.
  std::string Connect() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    Descriptor socket(ends[0]);
    Descriptor client(ends[1]);
    if (!connections_.Admit(socket)) return "";
    std::string name = Connections::NameOf(socket);
    served_.push_back({name,
                       std::jthread([](Descriptor own) { ReadToEnd(own); }, std::move(socket)),
                       std::move(client)});
    return name;
  }
  Connections::Call& Open(const std::string& name, bool working, const std::string& session = "") {
    Connections::Call& call = calls_.emplace_back();
    call.SetWorking(working);
    call.Join(connections_, name, session);
    return call;
  }
  std::vector<int> Closed() const {
    std::vector<int> closed;
    int index = 0;
    for (const Served& served : served_) {
      if (PeerHasClosed(served.client)) closed.push_back(index);
      ++index;
    }
    return closed;
  }

  explicit ConnectionLimitTest(int64_t most = 4) : connections_(most) {}

  Connections connections_;
  std::list<Connections::Call> calls_;
  std::list<Served> served_;
};

TEST_F(ConnectionLimitTest, UnusedOnesGoFirstThenIdleOnesAndNeverThoseAtWork) {
  Connections::Call& first = Open(Connect(), true);
  Open(Connect(), false);
  Connections::Call().Join(connections_, Connect(), "");
  Connect();
  EXPECT_THAT(Closed(), ElementsAre());
  Open(Connect(), true);
  EXPECT_THAT(Closed(), ElementsAre(3));
  Open(Connect(), true);
  EXPECT_THAT(Closed(), ElementsAre(1, 3));
  Open(Connect(), true);
  EXPECT_THAT(Closed(), ElementsAre(1, 2, 3));
  EXPECT_EQ(Connect(), "");
  first.SetWorking(false);
  EXPECT_NE(Connect(), "");
  EXPECT_THAT(Closed(), ElementsAre(0, 1, 2, 3));
}

TEST_F(ConnectionLimitTest, ASessionIsAtWorkOnAllOfItsConnections) {
  Open(Connect(), false, "busy");
  const std::string second = Connect();
  Open(second, false, "busy");
  Open(second, true);
  Open(Connect(), false, "idle");
  Open(Connect(), false);
  Connect();
  EXPECT_THAT(Closed(), ElementsAre(2));
}

TEST_F(ConnectionLimitTest, OnesThatHaveEndedLeaveTheirPlaces) {
  for (int i = 0; i < 4; ++i) Connect();
  served_.pop_back();
  const Descriptor takes_its_number(dup(STDERR_FILENO));
  EXPECT_NE(Connect(), "");
  EXPECT_THAT(Closed(), ElementsAre());
}

class FiveConnectionsTest : public ConnectionLimitTest {
 protected:
  FiveConnectionsTest() : ConnectionLimitTest(5) {}
};

TEST_F(FiveConnectionsTest, ANewcomerHasTimeForItsFirstCallButAFloodHasNot) {
  for (int i = 0; i < 4; ++i) Open(Connect(), false);
  Connect();
  Connect();
  EXPECT_THAT(Closed(), ElementsAre(0));
  Connect();
  EXPECT_THAT(Closed(), ElementsAre(0, 4));
}

TEST(ConnectionNames, FollowEachWayInWhichGrpcWritesAPeer) {
  for (const auto& [peer, name] : {std::pair("ipv4:192.0.2.1:80", "192.0.2.1:80"),
                                   {"ipv6:%5B::1%5D:80", "::1:80"},
                                   {"ipv6:[::1]:80", "::1:80"},
                                   {"ipv6:%5Bfe80::1%252%5D:80", "fe80::1:80"}}) {
    EXPECT_EQ(Connections::NameOfPeer(peer, std::nullopt), name);
  }
  EXPECT_EQ(Connections::NameOfPeer("fd:7", 5), "fd:7");
  EXPECT_EQ(Connections::NameOfPeer("unix-abstract:0a1b2", 5), "uid:5:0a1b2");
  EXPECT_EQ(Connections::NameOfPeer("unix:/own/name", 5), Connections::NameOfPeer("unix:", 5));
}

TEST(EvictedConnection, LeavesItsSessionForTheTimeToLive) {
  ServiceRig rig;
  const TemporaryFolder folder;
  const Address address = Address::Parse("unix:" + folder / "s");
  const Listener listener(address);
  const Gate gate;
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const auto open = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  const rlimit few{static_cast<rlim_t>(open) + 100, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  const RpcServer server({&listener, 1}, gate, rig.frontend());
  setrlimit(RLIMIT_NOFILE, &usual);

  // A link does not reconnect, and so is like a client that is stopped.
  const LinkOptions options{.carrier = {.address = address}, .linger = 2s};
  std::list<Link> links;
  Link& oldest = links.emplace_back(options);
  const Owner owner{oldest.Info().caller, oldest.session_id()};
  while (oldest.alive() && std::ssize(links) < 3 * server.most_connections()) {
    links.emplace_back(options);
  }
  Duration passed{};
  EXPECT_TRUE(Eventually([&] {
    rig.clock().Pass(1min);
    passed += 1min;
    return ErrorOf([&] { rig.Create({1, 1, {0}}, "", owner); }).has_value();
  }));
  EXPECT_GE(passed, ServiceRig::kTimeToLive);
}

class UlimitTest : public testing::Test {
 protected:
  void ExpectALargeProduct(const Client& client) const {
    const Matrix product = client.Multiply(tall_.view(), small_.view());
    EXPECT_EQ(Ints::Of(product.view()), tall_ * small_);
  }
  Ended Run(const std::string& limits, std::vector<std::string> command) const {
    return Process(folder_, Limited(limits, std::move(command)),
                   {"GEMMD_BACKEND=cpu", "OPENBLAS_NUM_THREADS=2"})
        .Wait();
  }

  TemporaryFolder folder_;
  Random random_{4};
  const Ints small_ = Ints::Of(4, 4, random_);
  const Ints tall_ = Ints::Of(200'000, 4, random_);
};

TEST_F(UlimitTest, MoreConnectionsThanDescriptorsOnAnyListenerStopNoWork) {
  Authority authority;
  const Authority::Identity server = authority.Issue("/CN=server");
  const std::string local = "unix:" + folder_ / "s";
  for (const bool tls : {false, true}) {
    std::vector<std::string> flags = {"--listen", "127.0.0.1:0", "--listen", local};
    if (tls) flags.insert(flags.end(), {"--tls-cert", server.cert, "--tls-key", server.key});
    const WatchedDaemon daemon(flags, "gemmd", "ulimit -n 160");
    const auto connect = [&](const std::string& address) {
      const bool secure = tls && address != local;
      return Client({.server = address, .retry_for = 0s, .tls_ca = secure ? authority.cert() : ""});
    };
    // These do not retry, so their products would fail with their connections.
    std::vector<std::future<std::optional<Error>>> working;
    for (const std::string& address : {daemon.address(), local}) {
      working.push_back(std::async(std::launch::async, [&, client = connect(address)] {
        const Job job = SubmitEndless(client);
        return ErrorOf([&] { client.Multiply(job, job); });
      }));
    }
    ASSERT_TRUE(Eventually([&] { return daemon.Metric("gemmd_queue_depth") == 4; }));

    for (const std::string& address : {daemon.address(), local, local + ".shm"}) {
      std::vector<Descriptor> silent;
      while (silent.size() < 200) silent.push_back(ConnectRaw(address));
      EXPECT_TRUE(Eventually([&] { return PeerHasClosed(silent[100]); })) << address;
      EXPECT_EQ(daemon.Get("/readyz").status, 200);
      EXPECT_TRUE(connect(daemon.address()).IsServing());
      const Client newcomer = connect(local);
      const Matrix allocated = newcomer.Allocate({.rows = 8, .cols = 8});
      EXPECT_GT(newcomer.Info().shared_memory.used_bytes, 0);
    }
    EXPECT_EQ(daemon.Metric("gemmd_queue_depth"), 4);
    for (const auto& call : working) EXPECT_EQ(call.wait_for(0s), std::future_status::timeout);
    EXPECT_EQ(daemon.Count("cannot accept"), 0);
    daemon.Signal(SIGINT);
  }
}

TEST_F(UlimitTest, ItAcceptsAgainWhenDescriptorsHaveRunOutAllTheSame) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan opens a pipe to check an object's type, and aborts if it cannot";
#endif
  const std::string local = "unix:" + folder_ / "s";
  const WatchedDaemon daemon({"--listen", "127.0.0.1:0", "--listen", local});
  rlimit usual{};
  ASSERT_EQ(prlimit(daemon.pid(), RLIMIT_NOFILE, nullptr, &usual), 0);
  const rlimit none{3, usual.rlim_max};
  ASSERT_EQ(prlimit(daemon.pid(), RLIMIT_NOFILE, &none, nullptr), 0);
  for (int i = 0; i < 2; ++i) {
    ConnectRaw(daemon.address());
    ConnectRaw(local);
    ConnectRaw(local + ".shm");
    ConnectRaw(daemon.metrics_address());
  }
  EXPECT_TRUE(Eventually([&] { return daemon.Count("Too many open files") == 3; }));
  ASSERT_EQ(prlimit(daemon.pid(), RLIMIT_NOFILE, &usual, nullptr), 0);
  ExpectALargeProduct(Client(daemon.address()));
  ExpectALargeProduct(Client(local));
  EXPECT_GT(
      daemon.Metric(R"(gemmd_transferred_bytes_total{direction="in",transport="shared-memory"})"),
      0);
}

TEST_F(UlimitTest, ConnectionsThatAreResetBeforeTheyAreServedDoNoHarm) {
  const WatchedDaemon daemon({"--listen", "127.0.0.1:0"});
  for (int i = 0; i < 200; ++i) {
    const Descriptor socket = ConnectRaw(daemon.address());
    const linger reset{.l_onoff = 1, .l_linger = 0};
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  }
  EXPECT_TRUE(Client(daemon.address()).IsServing());
}

TEST_F(UlimitTest, TooFewDescriptorsAreNamedAtTheStart) {
  const Ended ended = Run("ulimit -n 48", {"gemmd", "--parent-pid", "-1"});
  EXPECT_EQ(ended.status, 1);
  EXPECT_THAT(ended.err, HasSubstr("48 open files (ulimit -n)"));
}

TEST_F(UlimitTest, UnderALimitOnFilesLargeMatricesAreStreamed) {
  const WatchedDaemon daemon({}, "gemmd", "ulimit -f 1024");
  ExpectALargeProduct(Client(daemon.address()));
  EXPECT_THAT(daemon.log(), HasSubstr("ulimit -f"));
  const Ended ended = Run("ulimit -f 1", {"gemm-client", "--server", daemon.address(), "multiply",
                                          "random:64x64", "random:64x64"});
  EXPECT_EQ(ended.status, 1);
  EXPECT_THAT(ended.err, HasSubstr("File too large"));
}

// A sanitizer reserves terabytes of address space.
#ifndef __SANITIZE_ADDRESS__

TEST_F(UlimitTest, TheCommandAndItsPrivateDaemonWorkWithLittleAddressSpace) {
  for (const char* limits :
       {"ulimit -s 1000000 -v 4000000", "ulimit -v 1200000", "ulimit -d 800000"}) {
    const Ended small = Run(limits, {"gemm-client", "multiply", "[2]", "[3]"});
    EXPECT_EQ(small.out, "6\n") << limits << ": " << small.err;
    const Ended large = Run(limits, {"gemm-client", "multiply", "random:600x600", "random:600x600",
                                     "-o", folder_ / "d.npy"});
    EXPECT_EQ(large.status, 0) << limits << ": " << large.err;
  }
}

TEST_F(UlimitTest, ADaemonWithTooLittleAddressSpaceSaysSo) {
  for (const char* limit : {"ulimit -v 380000", "ulimit -v 1200000"}) {
    const Ended ended = Run(limit, {"gemmd", "--parent-pid", "-1", "--host-memory", "2GiB"});
    EXPECT_EQ(ended.status, 1);
    EXPECT_THAT(ended.err, HasSubstr("ulimit -v"));
  }
}

// The library leaves the size of a program's stacks alone.
TEST(UlimitDeathTest, AClientWhoseThreadsCannotStartNamesTheLimit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto multiply = [] {
    int status = 0;
    {
      const TestDaemon daemon;
      pthread_attr_t huge;
      pthread_attr_init(&huge);
      pthread_attr_setstacksize(&huge, 16 * kGiB);
      pthread_setattr_default_np(&huge);
      const rlimit space{24 * kGiB, 24 * kGiB};
      setrlimit(RLIMIT_AS, &space);
      const std::vector<float> two = {2};
      try {
        daemon.client().Multiply(RowMajor(two, 1, 1), RowMajor(two, 1, 1));
      } catch (const Error&) {
        status = ReportFailure("test");
      }
    }
    _exit(status);
  };
  EXPECT_EXIT(multiply(), testing::ExitedWithCode(1), "stack of 16 GiB .ulimit -s.*ulimit -v");
}

#endif

}  // namespace
}  // namespace gemm::test
