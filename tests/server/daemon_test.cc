#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <csignal>
#include <filesystem>
#include <future>

#include "common/descriptor.h"
#include "common/text.h"
#include "server/rpc/listener.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace gemm::test {
namespace {

using testing::HasSubstr;

class DaemonTest : public testing::Test {
 protected:
  // For a daemon that is expected not to start. Should it start, it ends at once: the parent that
  // it is told to watch is not its own.
  Ended Run(std::vector<std::string> arguments, const std::vector<std::string>& environment = {}) {
    arguments.insert(arguments.begin(), {"gemmd", "--parent-pid", "-1"});
    return Process(folder_, arguments, environment).Wait();
  }

  TemporaryFolder folder_;
};

// A Listener only claims an address, so nothing here binds or connects.
TEST(Listener, OnlyLoopbackIsAllowedWithoutInsecure) {
  for (const char* local : {"127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "localhost:1"}) {
    EXPECT_NO_THROW(Listener(Address::Parse(local), false)) << local;
  }
  for (const char* open : {"0.0.0.0:1", "[::]:1", "0:1", "192.0.2.1:1"}) {
    EXPECT_REFUSED(Listener(Address::Parse(open), false), open, "--insecure");
    EXPECT_NO_THROW(Listener(Address::Parse(open), true)) << open;
  }
}

TEST_F(DaemonTest, AWrongCallIsNamedAndExitsWith2) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> calls = {
      {{"--listen", "0.0.0.0:0"}, "--insecure"},
      {{"--listen", "50051"}, "unix:PATH or HOST:PORT"},
      {{"--backend", "gpu"}, "--backend: 'gpu' is not auto, cuda or cpu"},
      {{"--host-memory", "lots"}, "--host-memory: 'lots' is not a size"},
      {{"--device-memory", "512"}, "64 KiB"},
      {{"--streams", "0"}, "--streams"},
      {{"--max-jobs", "0"}, "--max-jobs"},
      {{"--result-ttl", "0s"}, "more than 0"},
      {{"--frobnicate"}, "--frobnicate"}};
  for (const auto& [arguments, words] : calls) {
    const Ended ended = Run(arguments);
    EXPECT_EQ(ended.status, 2) << words;
    EXPECT_THAT(ended.err, HasSubstr(words));
  }
}

TEST_F(DaemonTest, AFlagBeatsTheEnvironmentAndAWrongVariableIsNotIgnored) {
  const std::vector<std::string> environment = {"GEMMD_BACKEND=cpu", "GEMMD_STREAMS=3"};
  EXPECT_THAT(Run({}, environment).err, HasSubstr("3 streams"));
  EXPECT_THAT(Run({"--streams", "2"}, environment).err, HasSubstr("2 streams"));
  for (const char* wrong : {"GEMMD_STREAMS=0", "GEMMD_HOST_MEMORY=lots", "GEMMD_LOG_LEVEL=loud"}) {
    EXPECT_EQ(Run({}, {wrong}).status, 2) << wrong;
  }
  EXPECT_EQ(Run({"--listen", "0.0.0.0:0"}, {"GEMMD_INSECURE=0"}).status, 2);
}

TEST_F(DaemonTest, WithoutCudaAutoSaysWhyAndCudaFails) {
  const Ended fallback = Run({}, {"CUDA_VISIBLE_DEVICES="});
  EXPECT_EQ(fallback.status, 0);
  EXPECT_THAT(fallback.err, HasSubstr("running on the CPU: no usable GPU: "));
  const Ended demanded = Run({"--backend", "cuda"}, {"CUDA_VISIBLE_DEVICES="});
  EXPECT_EQ(demanded.status, 1);
  EXPECT_THAT(demanded.err, HasSubstr("gemmd: no usable GPU: "));
}

TEST_F(DaemonTest, AutoTakesTheGpu) {
  SKIP_WITHOUT_GPU();
  const ServerInfo info = TestDaemon({"--backend", "auto"}).client().Info();
  EXPECT_EQ(info.backend, "cuda");
  EXPECT_EQ(info.backend_note, "");
}

TEST_F(DaemonTest, TheEnvironmentCannotLowerPrecisionOnTheGpu) {
  SKIP_WITHOUT_GPU();
  const auto multiply = [&](const std::string& flag, const std::string& variable) {
    const Ended ended =
        Process(folder_, {"gemm-client", "multiply", "random:256x256", "random:256x256", flag},
                {"GEMMD_BACKEND=cuda", variable})
            .Wait();
    EXPECT_EQ(ended.status, 0) << ended.err;
    return ended.out;
  };
  const std::string full = multiply("--dtype=f32", "NVIDIA_TF32_OVERRIDE=0");
  EXPECT_TRUE(multiply("--dtype=f32", "NVIDIA_TF32_OVERRIDE=1") == full);
  EXPECT_TRUE(multiply("--tf32", "NVIDIA_TF32_OVERRIDE=0") == full);
}

TEST_F(DaemonTest, ASecondDaemonOnTheSameAddressIsRefused) {
  for (const std::string& address : {"unix:" + folder_ / "socket", std::string("127.0.0.1:0")}) {
    const TestDaemon first({"--backend", "cpu", "--listen", address});
    const Ended second = Run({"--backend", "cpu", "--listen", first.address()});
    EXPECT_EQ(second.status, 1);
    EXPECT_THAT(second.err, HasSubstr("cannot listen on " + Quote(first.address())));
    EXPECT_TRUE(first.client().IsServing());
  }
}

TEST_F(DaemonTest, AnotherProgramsSocketIsLeftAlone) {
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  (folder_ / "socket").copy(name.sun_path, sizeof name.sun_path - 1);
  const Descriptor other(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(bind(other.get(), reinterpret_cast<sockaddr*>(&name), sizeof name), 0);
  ASSERT_EQ(listen(other.get(), 1), 0);
  EXPECT_THAT(Run({"--listen", "unix:" + folder_ / "socket"}).err, HasSubstr("another program"));
}

TEST_F(DaemonTest, ASocketIsPrivateMayHaveAnyNameAndIsRemoved) {
  const std::string path = folder_ / "a b?c#d%41";
  {
    const TestDaemon daemon({"--backend", "cpu", "--listen", "unix:" + path});
    EXPECT_TRUE(daemon.client().IsServing());
    EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms::owner_all);
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(DaemonTest, TheDefaultSocketIsWhereTheClientLooks) {
  Process daemon(folder_, {"gemmd", "--backend", "cpu"});
  EXPECT_TRUE(
      Eventually([&] { return Process(folder_, {"gemm-client", "health"}).Wait().status == 0; }));
  kill(daemon.pid(), SIGINT);
  EXPECT_EQ(daemon.Wait().status, 0);
}

TEST_F(DaemonTest, ItStopsCleanlyWithJobsRunningWaitingAndUncollected) {
  auto daemon = std::make_unique<TestDaemon>();
  const Client client({.server = daemon->address(), .retry_for = std::chrono::seconds(0)});
  // Overlapping views of 2 MB ask for hours of work.
  const std::vector<int8_t> ones(2'000'000, 1);
  const StoredMatrix rows = client.Put(RowMajor(ones, 1, std::ssize(ones)), {.name = "ones"})
                                .Viewed({.type = ElementType::kI8,
                                         .rows = 1,
                                         .cols = 1'000'000,
                                         .batch = 1'000'000,
                                         .batch_stride = 1});
  const StoredMatrix one = client.Find("ones").Block(0, 0, 1, 1);
  client.Submit(one, one).WaitFor(std::chrono::minutes(1));
  const Job running = client.Submit(rows, rows.Transposed());
  std::promise<JobStatus> waiting;
  client.Submit(running, running).OnDone([&](const JobStatus& end) { waiting.set_value(end); });
  EXPECT_TRUE(Eventually([&] { return running.Status().state == JobState::kRunning; }));

  daemon.reset();
  EXPECT_TRUE(waiting.get_future().get().error.has_value());
}

TEST_F(DaemonTest, ADefaultFolderThatOthersCanWriteIsRefused) {
  std::filesystem::create_directory(folder_ / "gemmd");
  std::filesystem::permissions(folder_ / "gemmd", std::filesystem::perms::all);
  EXPECT_THAT(Run({}).err, HasSubstr("mode 700"));
  EXPECT_THAT(Process(folder_, {"gemm-client", "info"}).Wait().err, HasSubstr("mode 700"));
}

}  // namespace
}  // namespace gemm::test
