// Regions, as a user of the client meets them.
#include "client/src/shared_memory.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <future>

#include "client/src/session/session.h"
#include "common/base/arithmetic.h"
#include "gemm/client.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/ints.h"
#include "tests/support/process.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

Matrix Allocated(const Client& client, const Ints& values) {
  Matrix matrix = client.Allocate(values.view().spec());
  std::ranges::copy(values.values, matrix.elements<int32_t>().begin());
  return matrix;
}

// Overlapping vectors, which ask for hours of work.
View Endless(std::span<const std::byte> bytes) {
  const int64_t half = std::ssize(bytes) / 2;
  return {bytes,
          {.type = ElementType::kI8, .rows = 1, .cols = half, .batch = half, .batch_stride = 1}};
}

class Shared : public testing::Test {
 protected:
  SharedMemoryInfo Info() const { return daemon_->client().Info().shared_memory; }

  static Transport Check(const Client& client, const Ints& a, const Ints& b) {
    Report report;
    EXPECT_EQ(Values(client.Multiply(a.view(), b.view(), {.report = &report})), a * b);
    return report.transport;
  }

  const TemporaryFolder folder_;
  const std::string address_ = "unix:" + folder_ / "s";
  const std::vector<std::string> flags_ = {"--backend", "cpu",           "--listen",
                                           address_,    "--host-memory", "64MiB"};
  std::unique_ptr<TestDaemon> daemon_ = std::make_unique<TestDaemon>(flags_);
  const Client client_{address_};
  Random random_{11};
  const Ints a_ = Ints::Of(256, 256, random_);  // 256 KiB.
  const Ints b_ = Ints::Of(256, 256, random_);
  const Ints tall_ = Ints::Of(2048, 256, random_);  // 2 MiB.
};

TEST_F(Shared, RegionsAreReusedAndCountAgainstTheHostBudget) {
  for (int round = 0; round < 5; ++round) {
    EXPECT_EQ(Check(client_, Ints::Of(256, 256, random_), b_), Transport::kSharedMemory);
    const ServerInfo info = client_.Info();
    EXPECT_EQ(info.shared_memory.used_bytes, 3 * a_.bytes());
    EXPECT_EQ(info.host_memory.used_bytes, 3 * a_.bytes());
    EXPECT_EQ(info.host_memory.pooled_bytes, 3 * a_.bytes());
  }
  EXPECT_EQ(Info().limit_bytes, 32 * kMiB);
  EXPECT_EQ(Info().refusals, 0);
}

TEST_F(Shared, AllocatedMatricesAndResultsAreUsedWhereTheyLie) {
  const Matrix a = Allocated(client_, a_);
  Matrix b = Allocated(client_, b_);
  Matrix d = client_.Allocate(a_.view().spec());
  client_.MultiplyInto(d.view(), a, b);
  EXPECT_EQ(Values(d), a_ * b_);
  std::ranges::copy(a_.values, b.elements<int32_t>().begin());  // The daemon keeps no old copy.
  client_.MultiplyInto(d.view(), a, b);
  EXPECT_EQ(Values(d), a_ * a_);
  EXPECT_EQ(client_.Info().host_memory.pooled_bytes, 3 * a_.bytes());

  const Matrix result = client_.Multiply(a, b);
  client_.MultiplyInto(d.view(), result, result);
  EXPECT_EQ(Values(d), (a_ * a_) * (a_ * a_));
  EXPECT_EQ(client_.Info().host_memory.pooled_bytes, 4 * a_.bytes());
}

TEST_F(Shared, AnOutputThatOverlapsAnOperandIsComputedElsewhere) {
  Matrix a = Allocated(client_, a_);
  client_.MultiplyInto(a.view(), a, a);
  EXPECT_EQ(Values(a), a_ * a_);
}

TEST_F(Shared, ResultsStayAsTheyAreAndOutliveTheirClientAndDaemon) {
  std::vector<std::pair<Matrix, Ints>> kept;
  {
    const Client client(address_);
    while (kept.size() < 50) {
      const Ints column = Ints::Of(256, 1, random_);
      const Ints row = Ints::Of(1, 256, random_);
      kept.emplace_back(client.Multiply(column.view(), row.view()), column * row);
    }
    EXPECT_EQ(Info().used_bytes, 32 * a_.bytes());
    kept.emplace_back(Allocated(client, a_), a_);
  }
  EXPECT_TRUE(Eventually([&] { return Info().used_bytes == 0; }));
  daemon_->Kill();
  for (const auto& [matrix, values] : kept) EXPECT_EQ(Values(matrix), values);
}

TEST_F(Shared, SubmitHasFinishedWithAResultWhenItReturns) {
  Matrix result = client_.Multiply(tall_.view(), b_.view());
  std::vector<std::pair<Job, Ints>> jobs;
  while (jobs.size() < 6) {
    const Ints operand = Ints::Of(2048, 256, random_);
    std::ranges::copy(operand.values, result.elements<int32_t>().begin());
    jobs.emplace_back(client_.Submit(result, b_.view()), operand * b_);
    std::ranges::fill(result.elements<int32_t>(), 0);
  }
  for (const auto& [job, expected] : jobs) EXPECT_EQ(Values(job.Wait()), expected);
}

TEST_F(Shared, ARegionIsReusedOnlyOnceItsJobHasLetGo) {
  const ViewSpec spec{.type = ElementType::kI8, .rows = 1, .cols = 2 * kMiB};
  std::optional<Matrix> operand = client_.Allocate(spec);
  const std::byte* const place = operand->view().bytes().data();
  const View vectors = Endless(operand->view().bytes());
  const Job job = client_.Submit(vectors, vectors, {.transpose_b = true});
  operand.reset();
  const Matrix meanwhile = client_.Allocate(spec);
  EXPECT_NE(meanwhile.view().bytes().data(), place);

  EXPECT_EQ(job.Cancel().state, JobState::kCancelled);
  ASSERT_TRUE(Eventually([&] { return client_.Info().jobs == 0; }));
  const Matrix later = Allocated(client_, tall_);
  EXPECT_EQ(later.view().bytes().data(), place);
  EXPECT_EQ(Values(client_.Multiply(later, b_.view())), tall_ * b_);
}

// Its steps in flight are over when the call throws, and the matrix stays in shared memory.
void CheckNothingIsWrittenAfterADeadline(const Client& client, int64_t k) {
  Matrix operand = client.Allocate({.type = ElementType::kI8, .rows = 2, .cols = k});
  const std::span<std::byte> ones = operand.view().bytes();
  std::ranges::fill(ones, std::byte{1});
  int stayed = 0;
  for (int round = 0; round < 3; ++round) {
    Matrix out = client.Allocate({.type = ElementType::kI32, .rows = 1, .cols = 1, .batch = k});
    const int64_t shared = client.Info().shared_memory.used_bytes;
    EXPECT_ERROR(client.MultiplyInto(out.view(), Endless(ones), Endless(ones),
                                     {.transpose_b = true, .timeout = 200ms}),
                 kDeadlineExceeded);
    std::ranges::fill(out.elements<int32_t>(), -1);
    ASSERT_TRUE(Eventually([&] { return client.Info().jobs == 0; }));
    EXPECT_EQ(std::ranges::count(out.elements<int32_t>(), -1), k);
    stayed += client.Info().shared_memory.used_bytes == shared ? 1 : 0;
  }
  // A machine that is slow enough may fail to confirm in time, so one of the rounds has to do.
  EXPECT_GE(stayed, 1);
}

TEST_F(Shared, NothingIsWrittenAfterAFailure) {
  CheckNothingIsWrittenAfterADeadline(client_, 1'000'000);
  EXPECT_EQ(Check(client_, tall_, b_), Transport::kSharedMemory);
}

TEST_F(Shared, AnOutputLeavesSharedMemoryIfTheDaemonCannotConfirmThatItIsDone) {
  constexpr int64_t kHalf = kMiB;
  Matrix whole = client_.Allocate({.type = ElementType::kI8, .rows = 6, .cols = kHalf});
  const std::span<std::byte> bytes = whole.view().bytes();
  std::ranges::fill(bytes, std::byte{1});
  const View vectors = Endless(bytes.first(2 * kHalf));
  const MutableView out(bytes.subspan(2 * kHalf),
                        {.type = ElementType::kI32, .rows = 1, .cols = 1, .batch = kHalf});
  const Job other = client_.Submit(vectors, vectors, {.transpose_b = true});

  EXPECT_ERROR(client_.MultiplyInto(out, vectors, vectors, {.transpose_b = true, .timeout = 100ms}),
               kDeadlineExceeded);
  other.Cancel();
  EXPECT_TRUE(Eventually([&] { return Info().used_bytes == 0; }));
  EXPECT_EQ(std::ranges::count(bytes.first(2 * kHalf), std::byte{1}), 2 * kHalf);
}

TEST_F(Shared, AClientsOwnRegionsNeverKeepItsCallsOut) {
  const Client client({.server = address_, .retry_for = 0s});
  const std::vector<int8_t> ones(48 * kMiB, 1);
  const auto leave_idle_region = [&] { client.Allocate({.rows = 2048, .cols = 1920}); };  // 30 MiB.
  leave_idle_region();
  client.Put(RowMajor(ones, 48, kMiB));

  leave_idle_region();  // The operand of 16 MiB gets it, and the result has 40 MiB.
  const Job job = client.Submit(RowMajor(std::span(ones).first(16 * kMiB), 2 * kMiB, 8),
                                RowMajor(std::span(ones).first(40), 8, 5));
  EXPECT_EQ(job.WaitFor(1h).state, JobState::kSucceeded);
}

TEST_F(Shared, AFullQueueIsNoReasonToStream) {
  const TestDaemon daemon({"--backend", "cpu", "--max-jobs", "1"});
  const Client& client = daemon.client();
  const Matrix operand = client.Allocate({.type = ElementType::kI8, .rows = 2, .cols = kMiB});
  const View vectors = Endless(operand.view().bytes());
  const Job endless = client.Submit(vectors, vectors, {.transpose_b = true});

  EXPECT_ERROR(client.Submit(tall_.view(), b_.view(), {.timeout = 500ms}), kOverloaded);
  EXPECT_ERROR(client.MultiplyAndKeep(tall_.view(), b_.view(), {.timeout = 500ms}), kOverloaded);
  EXPECT_EQ(client.Info().shared_memory.refusals, 0);

  endless.Cancel();
  EXPECT_EQ(Values(client.Submit(tall_.view(), b_.view()).Wait()), tall_ * b_);
}

TEST(SharedOnGpu, NothingIsWrittenAfterAFailure) {
  SKIP_WITHOUT_GPU();
  const TestDaemon daemon({"--backend", "cuda"});
  CheckNothingIsWrittenAfterADeadline(daemon.client(), 4'000'000);
}

TEST_F(Shared, WhenRegionsAreUsedUpTheClientStreamsAndACounterShowsIt) {
  std::optional hog = daemon_->client().Allocate({.rows = 2048, .cols = 1920});  // 30 MiB.
  EXPECT_EQ(Check(client_, tall_, b_), Transport::kStream);
  EXPECT_EQ(Info().refusals, 1);
  EXPECT_EQ(Info().used_bytes, 30 * kMiB);
  const Matrix ordinary = Allocated(client_, Ints::Of(1024, 1024, random_));
  EXPECT_EQ(Info().refusals, 2);

  hog.reset();  // Its client gives the region back when it hears of the shortage.
  EXPECT_TRUE(Eventually([&] { return Check(client_, tall_, b_) == Transport::kSharedMemory; }));
}

TEST_F(Shared, AllocationsStayInPlaceWhenTheRestFindsNoRegion) {
  const Client client({.server = address_, .retry_for = 0s});
  const Ints tall = Ints::Of(1'048'576, 8, random_);  // All of the shared memory.
  const Matrix a = Allocated(client, tall);
  const Ints narrow = Ints::Of(8, 4, random_);
  EXPECT_EQ(Values(client.Multiply(a, narrow.view())), tall * narrow);
  const Ints row = Ints::Of(1, 1'048'576, random_);
  EXPECT_EQ(Values(client.Multiply(row.view(), a)), row * tall);
  EXPECT_EQ(Values(client.Submit(row.view(), a).Wait()), row * tall);
  EXPECT_EQ(Info().refusals, 3);
}

TEST_F(Shared, SpareRegionsMakeWayForWhatNeedsTheMemory) {
  const Ints column = Ints::Of(2560, 1, random_);
  const Ints row = Ints::Of(1, 2560, random_);
  const Matrix result = daemon_->client().Multiply(column.view(), row.view());
  EXPECT_EQ(Info().used_bytes, 25 * kMiB);
  const std::vector<int8_t> large(48 * kMiB);
  client_.Put(RowMajor(large, 48, kMiB));
  EXPECT_EQ(Info().used_bytes, 0);
  EXPECT_EQ(Values(result), column * row);
}

TEST_F(Shared, AShortageCostsOthersOnlyTheRegionsThatItNeeds) {
  {
    std::vector<Matrix> warm;
    while (warm.size() < 7) warm.push_back(client_.Allocate({.rows = 1024, .cols = 512}));
  }
  ASSERT_EQ(Info().used_bytes, 28 * kMiB);
  const Client other(address_);
  const ViewSpec large{.rows = 1024, .cols = 1024};
  other.Allocate(large);
  EXPECT_EQ(Info().refusals, 1);

  // Its 8 MiB, and an eighth of the limit.
  ASSERT_TRUE(Eventually([&] { return Info().used_bytes <= 16 * kMiB; }));
  const Matrix granted = other.Allocate(large);
  EXPECT_EQ(Info().refusals, 1);
  EXPECT_EQ(Info().used_bytes, 24 * kMiB);
}

TEST_F(Shared, OthersGiveWayThoughTheRefusedProductReleasedItsOwnRegions) {
  client_.Allocate({.rows = 1920, .cols = 1024});  // 15 MiB stay warm.
  client_.Allocate({.rows = 128, .cols = 1024});   // This 1 MiB would go too, if they went as idle.
  const Ints a = Ints::Of(262'144, 8, random_);    // 8 MiB, as are C and the result.
  const Ints b = Ints::Of(8, 8, random_);
  const Client other(address_);
  Report report;
  const auto multiply = [&] {
    other.Multiply(a.view(), b.view(), {.c = a.view(), .report = &report});
    return report.transport;
  };
  EXPECT_EQ(multiply(), Transport::kStream);
  ASSERT_TRUE(Eventually([&] { return Info().used_bytes == kMiB; }));
  EXPECT_EQ(multiply(), Transport::kSharedMemory);
}

TEST_F(Shared, ARegionThatAJobStillUsesDoesNotEndAShortage) {
  const Job job = [&] {
    const Matrix operand = client_.Allocate({.type = ElementType::kI8, .rows = 14, .cols = kMiB});
    const View vectors = Endless(operand.view().bytes().first(2 * kMiB));
    return client_.Submit(vectors, vectors, {.transpose_b = true});
  }();
  client_.Allocate({.rows = 2048, .cols = 1024});  // 16 MiB, which are newer.
  client_.Allocate({.rows = 128, .cols = 1024});   // This 1 MiB is not needed.
  daemon_->client().Allocate({.rows = 1024, .cols = 512});
  EXPECT_EQ(Info().refusals, 1);
  EXPECT_TRUE(Eventually([&] { return Info().used_bytes == 15 * kMiB; }));
  job.Cancel();
}

TEST_F(Shared, IdleRegionsGoBack) {
  const std::shared_ptr<Session> session =
      Session::Make(std::make_shared<SessionSettings>(ClientOptions()), Address::Parse(address_));
  const std::string id = session->link()->session_id();
  const auto memory = std::make_shared<SharedMemory>(
      RegionLink::Open(Address::Parse(address_), id, ""), id, 32 * kMiB, 0s);
  const Matrix held = memory->Take(kMiB)->Hold({}, SharedMemory::Holder::kAllocation);
  EXPECT_TRUE(memory->Take(4 * kMiB));
  EXPECT_TRUE(Eventually([&] { return Info().used_bytes == kMiB; }));
}

TEST_F(Shared, AKeptResultThatCannotFitBesideItsRegionsIsTooLarge) {
  const std::vector<int8_t> ones(28 * kMiB, 1);
  EXPECT_ERROR(client_.MultiplyAndKeep(RowMajor(ones, 7 * kMiB, 4),
                                       RowMajor(std::span(ones).first(8), 4, 2)),
               kTooLarge, "--host-memory is 64 MiB");
}

TEST_F(Shared, ARequestIdMeansTheSameJobWithRegionsAndWithout) {
  const auto submit = [&](const Ints& a) {
    return client_.Submit(a.view(), b_.view(), {.request_id = "once"}).id();
  };
  std::optional hog = daemon_->client().Allocate({.rows = 2048, .cols = 2048});
  const std::string id = submit(tall_);
  EXPECT_EQ(Info().refusals, 1);
  hog.reset();
  EXPECT_TRUE(Eventually([&] {
    const int64_t refusals = Info().refusals;
    EXPECT_EQ(submit(tall_), id);
    return Info().refusals == refusals;
  }));
  EXPECT_REFUSED(submit(Ints::Of(2048, 256, random_)), "its A was another matrix");
}

TEST_F(Shared, AllocationsOutliveTheirDaemonAsOrdinaryMemory) {
  const Matrix a = Allocated(client_, a_);
  Matrix d = client_.Allocate(a_.view().spec());
  daemon_->Kill();
  daemon_ = std::make_unique<TestDaemon>(flags_);
  Report report;
  client_.MultiplyInto(d.view(), a, b_.view(), {.report = &report});
  EXPECT_EQ(Values(d), a_ * b_);
  EXPECT_EQ(report.transport, Transport::kSharedMemory);
}

// The first call has the connection beside gRPC's, and the others go round it.
TEST_F(Shared, ALongMultiplyHoldsUpNoOtherAndCanBeCancelled) {
  const Matrix operand = client_.Allocate({.type = ElementType::kI8, .rows = 2, .cols = kMiB});
  const View vectors = Endless(operand.view().bytes());
  auto endless = std::async(std::launch::async, [&] {
    return ErrorOf([&] {
      client_.Multiply(vectors, vectors,
                       {.transpose_b = true, .priority = Priority::kLow, .timeout = 1h});
    });
  });
  ASSERT_TRUE(Eventually([&] { return client_.Info().jobs == 1; }));
  EXPECT_EQ(Check(client_, a_, b_), Transport::kSharedMemory);
  client_.FindJob(client_.ListJobs().items.at(0).id).Cancel();
  EXPECT_TRUE(IsError(endless.get(), ErrorCode::kCancelled));
  EXPECT_EQ(Check(client_, a_, b_), Transport::kSharedMemory);
}

TEST_F(Shared, ItCanBeTurnedOff) {
  const TestDaemon daemon({"--backend", "cpu", "--shared-memory", "0"});
  EXPECT_EQ(Check(daemon.client(), tall_, b_), Transport::kStream);
  EXPECT_EQ(Values(Allocated(daemon.client(), a_)), a_);
}

TEST_F(Shared, TheRegionsOfAKilledClientComeBack) {
  {
    const Process client(folder_, {"gemm-client", "--server", address_, "multiply",
                                   "random:1500x1500:i32", "random:1500x1500:i32", "--dtype", "i64",
                                   "--out-dtype", "f32", "-o", folder_ / "d.npy"});
    ASSERT_TRUE(Eventually([&] { return client_.Info().jobs > 0; }));
    kill(client.pid(), SIGSTOP);
    EXPECT_GT(Info().used_bytes, 24 * kMiB);
  }
  EXPECT_TRUE(Eventually([&] { return client_.Info().host_memory.used_bytes == 0; }));
  EXPECT_EQ(Check(client_, tall_, b_), Transport::kSharedMemory);
}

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
    _exit(read(gate.get(), &none, 1) == 0 && body() ? 0 : 1);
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

TEST_F(Shared, AForkedChildKeepsWhatItSawAndItsWritesStayItsOwn) {
  const Ints product = a_ * b_;
  Matrix overwritten = client_.Multiply(a_.view(), b_.view());
  Matrix dropped = client_.Multiply(a_.view(), b_.view());
  Matrix dropped_allocation = Allocated(client_, product);
  Matrix kept = client_.Multiply(a_.view(), b_.view());
  Matrix kept_allocation = Allocated(client_, product);
  Child child([&] {
    bool same = true;
    for (Matrix* matrix : {&overwritten, &dropped, &dropped_allocation, &kept, &kept_allocation}) {
      same = same && std::ranges::equal(matrix->elements<int32_t>(), product.values);
      std::ranges::fill(matrix->elements<int32_t>(), 7);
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
  EXPECT_EQ(Values(kept), product);
  EXPECT_EQ(Values(client_.Multiply(kept_allocation, kept)), product * product);
  for (const Matrix& matrix : successors) EXPECT_EQ(Values(matrix), b_ * b_);
}

TEST_F(Shared, AForkedChildDoesNotKeepItsParentsSessionOrRegions) {
  const auto sockets = [] {
    int count = 0;
    for (int descriptor = 3; descriptor < 1024; ++descriptor) {
      sockaddr_un peer{};
      socklen_t size = sizeof peer;
      const bool connected =
          getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) == 0;
      count += connected && std::string_view(peer.sun_path).find("/s") != std::string::npos ? 1 : 0;
    }
    return count;
  };
  const int before = sockets();
  const Matrix allocated = Allocated(client_, a_);
  const StoredMatrix striped = client_.Put(Ints::Of(2048, 1024, random_).view());
  EXPECT_EQ(sockets(), before + 5);
  EXPECT_EQ(Child([&] { return sockets() == 0; }).Finish(), 0);
  EXPECT_EQ(Values(client_.Multiply(allocated, b_.view())), a_ * b_);
}

TEST_F(Shared, ManyThreadsTakeAndGiveBackRegionsUnderPressure) {
  std::vector<std::future<void>> threads;
  threads.reserve(6);
  for (int seed = 0; seed < 6; ++seed) {
    threads.push_back(std::async(std::launch::async, [this, seed] {
      Random random(seed);
      for (int round = 0; round < 15; ++round) {
        const Ints column = Ints::Of(random.Between(1, 1400), 2, random);
        const Ints row = Ints::Of(2, random.Between(1, 1400), random);
        const Matrix result = random.OneIn(3)
                                  ? client_.Submit(column.view(), row.view()).Wait()
                                  : client_.Multiply(Allocated(client_, column), row.view());
        ASSERT_EQ(Values(result), column * row);
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace
}  // namespace gemm::test
