// Programs that fork, or that close descriptors which they do not know.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>

#include "common/os/descriptor.h"
#include "gemm/client.h"
#include "tests/support/errors.h"
#include "tests/support/ints.h"
#include "tests/support/process.h"
#include "tests/support/relay.h"

namespace gemm::test {
namespace {

// Runs `body` in a child once the parent lets it. Its result is the child's exit status.
class Child {
 public:
  explicit Child(const std::function<bool()>& body) {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    const Descriptor gate(ends[0]);
    go_ = Descriptor(ends[1]);
    pid_ = fork();
    if (pid_ != 0) return;
    go_ = Descriptor();
    char none = 0;
    bool passed = false;
    const auto error = ErrorOf([&] { passed = read(gate.get(), &none, 1) == 0 && body(); });
    if (error) std::fputs(error->what(), stderr);
    _exit(passed ? 0 : 1);
  }

  int Finish() {
    go_ = Descriptor();
    int status = -1;
    waitpid(pid_, &status, 0);
    return status;
  }

 private:
  Descriptor go_;
  pid_t pid_ = 0;
};

class Forks : public testing::Test {
 protected:
  bool Multiplies(const Client& client, const Operand& a) const {
    return Values(client.Multiply(a, b_.view())) == product_;
  }
  Matrix AllocatedCopy(const Ints& values) const {
    Matrix matrix = client_.Allocate(values.view().spec());
    std::ranges::copy(values.values, matrix.elements<int32_t>().begin());
    return matrix;
  }

  const TemporaryFolder folder_;
  const TestDaemon daemon_;
  const Client& client_ = daemon_.client();
  Random random_{13};
  const Ints a_ = Ints::Of(256, 256, random_);
  const Ints b_ = Ints::Of(256, 256, random_);
  const Ints product_ = a_ * b_;
};

TEST_F(Forks, AChildUsesItsParentsDaemonAndHandlesAndFreesNoneOfThem) {
  setenv("XDG_RUNTIME_DIR", folder_.path().c_str(), 1);
  unsetenv("GEMM_SERVER");
  for (const std::string& server : {daemon_.address(), std::string()}) {
    std::optional client = Client({.server = server, .private_daemon = ProgramPath("gemmd")});
    std::optional stored = client->Put(a_.view());
    std::optional job = client->Submit(*stored, b_.view());
    Child child([&] {
      const bool right = Multiplies(*client, a_.view()) && Multiplies(*client, *stored) &&
                         Values(job->Wait()) == product_ &&
                         Values(client->Submit(b_.view(), *stored).Wait()) == b_ * a_;
      job.reset();
      stored.reset();
      client.reset();
      return right;
    });
    EXPECT_EQ(child.Finish(), 0);
    EXPECT_TRUE(Multiplies(*client, *stored));
    EXPECT_EQ(Values(job->Wait()), product_);
    EXPECT_EQ(Values(client->Submit(*stored, *stored).Wait()), a_ * a_);
  }
}

TEST_F(Forks, OverTcpAChildIsRefusedAndHarmsNothingOfItsParents) {
  const TestDaemon remote({"--backend", "cpu", "--listen", "127.0.0.1:0"});
  std::optional client = Client({.server = remote.address(), .retry_for = std::chrono::hours(24)});
  std::optional stored = client->Put(a_.view());
  Child child([&] {
    const bool refused = IsError(ErrorOf([&] { client->Info(); }), ErrorCode::kSystem, {"fork"});
    stored.reset();
    client.reset();
    return refused && Multiplies(client_, a_.view());
  });
  EXPECT_EQ(child.Finish(), 0);
  EXPECT_TRUE(Multiplies(*client, *stored));
}

TEST_F(Forks, AChildKeepsWhatItSawAndItsWritesStayItsOwn) {
  Matrix overwritten = client_.Multiply(a_.view(), b_.view());
  Matrix dropped = client_.Multiply(a_.view(), b_.view());
  Matrix dropped_allocation = AllocatedCopy(product_);
  Matrix kept = client_.Multiply(a_.view(), b_.view());
  Matrix kept_allocation = AllocatedCopy(product_);
  Child child([&] {
    bool same = true;
    for (Matrix* matrix : {&overwritten, &dropped, &dropped_allocation, &kept, &kept_allocation}) {
      same = same && Values(*matrix) == product_;
      std::ranges::copy(a_.values, matrix->elements<int32_t>().begin());
      same = same && Multiplies(client_, *matrix);
    }
    return same;
  });
  std::ranges::fill(overwritten.elements<int32_t>(), 0);
  EXPECT_EQ(Values(client_.Multiply(overwritten, b_.view())).values, std::vector<int32_t>(65536));
  dropped = Matrix();
  dropped_allocation = Matrix();
  std::vector<Matrix> successors;
  while (successors.size() < 8) successors.push_back(client_.Multiply(b_.view(), b_.view()));

  EXPECT_EQ(child.Finish(), 0);
  EXPECT_EQ(Values(kept), product_);
  EXPECT_EQ(Values(client_.Multiply(kept_allocation, kept)), product_ * product_);
  for (const Matrix& matrix : successors) EXPECT_EQ(Values(matrix), b_ * b_);
}

TEST_F(Forks, AChildDoesNotKeepItsParentsConnections) {
  const Relay relay({daemon_.address()});
  const auto sockets_to = [](const std::string& address) {
    int count = 0;
    for (int descriptor = 3; descriptor < 1024; ++descriptor) {
      sockaddr_un peer{};
      socklen_t size = sizeof peer;
      const bool connected =
          getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) == 0;
      count += connected && address == "unix:" + std::string(peer.sun_path) ? 1 : 0;
    }
    return count;
  };
  const std::string local = daemon_.address() + ".shm";
  const Matrix allocated = AllocatedCopy(a_);
  const StoredMatrix striped = Client(relay.address()).Put(Ints::Of(2048, 2048, random_).view());
  EXPECT_EQ(sockets_to(local), 1);
  EXPECT_EQ(sockets_to(relay.address()), 4);
  EXPECT_EQ(Child([&] { return sockets_to(local) + sockets_to(relay.address()) == 0; }).Finish(),
            0);
  EXPECT_TRUE(Multiplies(client_, allocated));
}

TEST_F(Forks, AProgramMayCloseTheClientsDescriptorAndReuseItsNumber) {
  constexpr int kEnd = 64;
  const std::string path = folder_.Write("file", "mine");
  Child child([&] {
    std::optional client = Client(daemon_.address());
    std::optional stored = client->Put(a_.view());
    for (int descriptor = 3; descriptor < kEnd; ++descriptor) close(descriptor);
    const int file = open(path.c_str(), O_RDWR);
    for (int descriptor = 3; descriptor < kEnd; ++descriptor) dup2(file, descriptor);
    bool right = Multiplies(*client, a_.view()) && Multiplies(*client, *stored);
    stored.reset();
    client.reset();
    for (int descriptor = 3; descriptor < kEnd; ++descriptor) {
      right = right && lseek(descriptor, 0, SEEK_CUR) == 0;
    }
    return right;
  });
  EXPECT_EQ(child.Finish(), 0);
  EXPECT_EQ(folder_.Read("file"), "mine");
}

TEST_F(Forks, AnAllocationWhoseDescriptorWasClosedLeavesThatNumberAlone) {
  constexpr int kEnd = 64;
  const std::string path = folder_.Write("file", std::string(4096, 'x'));
  Child child([&] {
    std::optional matrix = Client(daemon_.address()).Allocate({.rows = 1, .cols = 512});
    std::ranges::fill(matrix->elements<double>(), 1.0);
    for (int descriptor = 3; descriptor < kEnd; ++descriptor) close(descriptor);
    const int file = open(path.c_str(), O_RDWR);
    for (int descriptor = 3; descriptor < kEnd; ++descriptor) dup2(file, descriptor);
    const pid_t grandchild = fork();
    if (grandchild == 0) _exit(std::exchange(matrix->elements<double>()[0], 2.0) == 1.0 ? 0 : 1);
    int status = -1;
    waitpid(grandchild, &status, 0);
    bool right = status == 0 && matrix->at<double>(0, 0) == 1.0;
    matrix.reset();
    for (int descriptor = 3; descriptor < kEnd; ++descriptor) {
      right = right && lseek(descriptor, 0, SEEK_CUR) == 0;
    }
    return right;
  });
  EXPECT_EQ(child.Finish(), 0);
}

}  // namespace
}  // namespace gemm::test
