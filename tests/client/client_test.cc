#include "gemm/client.h"

#include <array>
#include <future>
#include <numeric>
#include <thread>

#include "common/base/arithmetic.h"
#include "common/matrix/packing.h"
#include "server/device/usable_memory.h"
#include "server/rpc/listener.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/ints.h"
#include "tests/support/process.h"
#include "tests/support/relay.h"
#include "tests/support/test_matrix.h"

namespace gemm::test {
namespace {

using testing::Each;
using testing::ElementsAre;

template <class T>
std::vector<T> Elements(const Matrix& matrix) {
  return {matrix.elements<T>().begin(), matrix.elements<T>().end()};
}

template <class T>
std::vector<T> Ramp(size_t count, T first = 0) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class ClientTest : public testing::Test {
 protected:
  int64_t BytesInUse() const {
    const ServerInfo info = client_.Info();
    return info.host_memory.used_bytes - info.shared_memory.used_bytes;
  }

  TestDaemon daemon_{{"--backend", "cpu", "--host-memory", "64MiB"}};
  const Client& client_ = daemon_.client();
};

TEST_F(ClientTest, SearchesTakesAndAddsRows) {
  const std::vector<float> rows = Ramp<float>(6);
  const StoredMatrix first = client_.Concatenate(
      {RowMajor(rows, 3, 2), RowMajor(std::span(rows).first(2), 1, 2)}, {.name = "corpus"});
  const std::vector<float> more = {9, 9};
  const StoredMatrix grown = client_.Append("corpus", RowMajor(more, 1, 2));
  EXPECT_EQ(first.spec().rows, 4);
  const auto [scores, indices] =
      client_.Nearest(RowMajor(more, 1, 2), client_.Find("corpus"), 2, {.metric = Metric::kL2});
  EXPECT_THAT(Elements<float>(scores), ElementsAre(0, 41));
  EXPECT_THAT(Elements<int64_t>(indices), ElementsAre(4, 2));
  EXPECT_THAT(Elements<float>(client_.Get(client_.TakeRows(grown, indices.elements<int64_t>()))),
              ElementsAre(9, 9, 4, 5));
  EXPECT_REFUSED(client_.Append("corpus", RowMajor(more, 2, 1)), "1 column of f32",
                 "with 2 of f32");
}

TEST_F(ClientTest, StoringAndFetchingKeepsTheBitsInEitherLayoutAndWithPadding) {
  const std::vector<float> by_rows = Ramp<float>(12, 1);
  const std::vector<float> by_cols = {1, 5, 9, 2, 6, 10, 3, 7, 11, 4, 8, 12};
  const std::vector<float> padded = {1, 5, 9, -1, 2, 6, 10, -1, 3, 7, 11, -1, 4, 8, 12};
  EXPECT_EQ(Elements<float>(client_.Get(client_.Put(RowMajor(by_rows, 3, 4)))), by_rows);
  for (const View& view : {ColMajor(by_cols, 3, 4), ColMajor(padded, 3, 4, 4)}) {
    const Matrix fetched = client_.Get(client_.Put(view));
    EXPECT_EQ(Elements<float>(fetched), by_cols);
    EXPECT_EQ(fetched.at<float>(1, 2), 7);
  }
  EXPECT_REFUSED(client_.Put(RowMajor(std::span(by_rows).first(11), 3, 4)), "48 bytes", "has 44");
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(ClientTest, AStoredMatrixIsSharedByItsViews) {
  const std::vector<int32_t> ramp = Ramp<int32_t>(12);
  std::optional<StoredMatrix> block = client_.Put(RowMajor(ramp, 3, 4)).Block(1, 1, 2, 2);
  EXPECT_THAT(Elements<int32_t>(client_.Get(*block)), ElementsAre(5, 6, 9, 10));
  EXPECT_EQ(client_.Get(block->Transposed()).at<int32_t>(0, 1), 9);
  EXPECT_EQ(client_.Get(block->Block(2, 2, 0, 0)).rows(), 0);
  EXPECT_GT(BytesInUse(), 0);
  block.reset();
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(ClientTest, BlocksMultiplyAsViews) {
  const std::vector<int32_t> ramp = Ramp<int32_t>(256);
  const View whole = RowMajor(ramp, 16, 16);
  std::vector<int32_t> result(256);
  const MutableView d = RowMajor(result, 16, 16);
  for (const int64_t row : {0, 8}) {
    for (const int64_t col : {0, 8}) {
      for (const int64_t k : {0, 8}) {
        const MutableView block = d.Block(row, col, 8, 8);
        client_.MultiplyInto(block, whole.Block(row, k, 8, 8), whole.Block(k, col, 8, 8),
                             {.c = block});
      }
    }
  }
  EXPECT_EQ(result.front(), 19840);
  EXPECT_EQ(result.back(), 540040);
  EXPECT_EQ(result, Elements<int32_t>(client_.Multiply(whole, whole)));
}

TEST_F(ClientTest, ABatchOfBlocksIsTheBlocksOfABatch) {
  const std::vector<int32_t> ramp = Ramp<int32_t>(32);
  const View first = RowMajor(ramp, 4, 4, 4);
  for (const View& view :
       {first.Block(0, 0, 1, 2).Batched(2), first.Batched(2).Block(0, 0, 1, 2)}) {
    EXPECT_THAT(Elements<int32_t>(client_.Get(client_.Put(view))), ElementsAre(0, 1, 16, 17));
  }
  EXPECT_REFUSED(first.Batched(2, 0), "batch of 1");
}

template <class M>
concept Viewable = requires { std::declval<M>().view(); } ||
                   requires { std::declval<M>().template elements<float>(); };
static_assert(Viewable<Matrix&> && !Viewable<Matrix>);

TEST_F(ClientTest, AnOperandKeepsItsMatrixAlive) {
  const std::array<float, 4> values = {1, 2, 3, 4};
  const View a = RowMajor(values, 2, 2);
  const MultiplyOptions options{.c = client_.Multiply(a, a)};
  EXPECT_THAT(Elements<float>(client_.Multiply(a, a, options)), ElementsAre(14, 20, 30, 44));
}

TEST_F(ClientTest, AResultThatCannotFitBesideItsStoredOperandsIsTooLarge) {
  const std::vector<float> ones(size_t{3072} * 3072, 1);
  const StoredMatrix a = client_.Put(RowMajor(ones, 3072, 3072));
  EXPECT_ERROR(client_.MultiplyAndKeep(a, a), kTooLarge, "needs 72 MiB", "--host-memory is 64 MiB");
}

TEST_F(ClientTest, EmptyProductsKeepTheirShape) {
  const std::vector<double> none;
  const std::vector<double> six(6);
  const Matrix d = client_.Multiply(RowMajor(none, 0, 3), RowMajor(six, 3, 2));
  EXPECT_EQ(d.rows(), 0);
  EXPECT_EQ(d.cols(), 2);
}

// Views have no negative strides, so a binding for NumPy reverses such an operand as it packs it.
// The same product, with the reversal as a factor, gives the same answer.
TEST_F(ClientTest, AReversedColumn) {
  const std::array<double, 4> a = {1, 2, 3, 4};
  const std::array<double, 2> column = {5, 6};
  const std::array<double, 4> reversal = {0, 1, 1, 0};
  const Matrix reversed = client_.Multiply(RowMajor(reversal, 2, 2), RowMajor(column, 2, 1));
  EXPECT_THAT(Elements<double>(client_.Multiply(RowMajor(a, 2, 2), reversed)), ElementsAre(16, 38));
  const View backwards(std::as_bytes(std::span(column)),
                       {.rows = 2, .cols = 1, .leading_dimension = -1, .offset = 1});
  EXPECT_REFUSED(client_.Multiply(RowMajor(a, 2, 2), backwards), "B: leading dimension is -1");
}

TEST_F(ClientTest, OneBufferAsBothOperandsAndTheOutput) {
  std::vector<float> ones(size_t{1024} * 1024, 1);
  const MutableView all = RowMajor(ones, 1024, 1024);
  client_.MultiplyInto(all, all, all);
  EXPECT_THAT(ones, Each(1024));
}

TEST_F(ClientTest, TheTransportFollowsTheSizeAndLeavesNothingBehind) {
  const std::vector<float> ones(2'000'000, 1);
  const auto transport = [&](const Client& client, int64_t m, int64_t n, int64_t k) {
    Report report;
    const Matrix d =
        client.Multiply(RowMajor(std::span(ones).first(m * k), m, k),
                        RowMajor(std::span(ones).first(k * n), k, n), {.report = &report});
    EXPECT_THAT(Elements<float>(d), Each(k));
    EXPECT_TRUE(Eventually([&] {
      const ServerInfo info = client.Info();
      return info.host_memory.used_bytes == info.shared_memory.used_bytes;
    }));
    return report.transport;
  };
  const TestDaemon remote({"--backend", "cpu", "--listen", "127.0.0.1:0"});
  for (const auto& [client, large] : {std::pair(client_, Transport::kSharedMemory),
                                      std::pair(remote.client(), Transport::kStream)}) {
    EXPECT_EQ(transport(client, 64, 64, 64), Transport::kInline);
    EXPECT_EQ(transport(client, 1, 1, 2'000'000), large);
    EXPECT_EQ(transport(client, 1500, 1500, 1), large);
  }
}

TEST_F(ClientTest, ASmallProductWithAStoredOperandGoesInline) {
  const std::vector<float> ones(size_t{1024} * 256, 1);
  const StoredMatrix b = client_.Put(RowMajor(ones, 256, 1024).Block(0, 0, 256, 64));
  for (const auto& [rows, transport] :
       {std::pair(1024, Transport::kInline), {2048, Transport::kSharedMemory}}) {
    const std::vector<float> a(static_cast<size_t>(rows) * 256, 1);
    Report report;
    EXPECT_THAT(Elements<float>(client_.Multiply(RowMajor(a, rows, 256), b, {.report = &report})),
                Each(256));
    EXPECT_EQ(report.transport, transport);
  }
}

TEST_F(ClientTest, ABlockingProductMayExceedTheHostMemory) {
  const std::vector<float> column(5000, 3);
  std::vector<float> out(size_t{5000} * 5000, 7);
  const MutableView all = RowMajor(out, 5000, 5000);
  client_.MultiplyInto(all, RowMajor(column, 5000, 1), RowMajor(column, 1, 5000));
  EXPECT_EQ(std::ranges::count(out, 9), std::ssize(out));
  EXPECT_EQ(Elements<float>(client_.Multiply(all, RowMajor(column, 5000, 1))),
            std::vector<float>(5000, 135'000));
}

TEST_F(ClientTest, AFailureLeavesAnOutputThatIsAlsoAnInputAsItWas) {
  const Relay relay(daemon_.address(), 4 * kMiB, Relay::Fault::kLose);
  const Client client({.server = relay.address(), .connections = 1});
  std::vector<float> out(size_t{2000} * 2000, 7);
  const MutableView all = RowMajor(out, 2000, 2000);
  const Interruption in_the_download([&] { return relay.faults() > 0; });
  EXPECT_ERROR(client.MultiplyInto(all, all.Block(0, 0, 2000, 1), all.Block(0, 0, 1, 2000)),
               kCancelled);
  EXPECT_EQ(std::ranges::count(out, 7), std::ssize(out));
}

TEST_F(ClientTest, ATransferThatHasEndedShowsNoProgress) {
  const Relay relay(daemon_.address(), 4 * kMiB, Relay::Fault::kLose);
  const Client client({.server = relay.address(), .connections = 1});
  const std::vector<float> column(2000, 1);
  const Interruption under_way([&] { return client.LatestTransfer().has_value(); });
  EXPECT_ERROR(client.Multiply(RowMajor(column, 2000, 1), RowMajor(column, 1, 2000)), kCancelled);
  EXPECT_FALSE(client.LatestTransfer());
}

// That is more than the mappings that a process may have.
TEST_F(ClientTest, TensOfThousandsOfResultsCanBeKept) {
  if (UsableMemory("/") < 16 * kGiB) {
    SKIP_UNLESS_HUGE_IS_ASKED_FOR();
  }
  const std::vector<float> ones(128, 1);
  std::vector<Matrix> kept;
  while (kept.size() < 68'000) {
    kept.push_back(client_.Multiply(RowMajor(ones, 128, 1), RowMajor(ones, 1, 128),
                                    {.alpha = std::ssize(kept)}));
  }
  for (size_t i = 0; i < kept.size(); ++i) ASSERT_EQ(kept[i].at<float>(127, 127), i);
}

TEST_F(ClientTest, AMatrixIsReadOnlyAsWhatItIs) {
  const std::vector<float> ramp = Ramp<float>(6);
  Matrix d = client_.Multiply(RowMajor(ramp, 6, 1), RowMajor(ramp, 1, 6),
                              {.alpha = 2, .result_layout = Layout::kColMajor});
  EXPECT_EQ(d.layout(), Layout::kColMajor);
  EXPECT_EQ(d.at<float>(2, 5), 20);
  EXPECT_REFUSED(d.elements<double>(), "holds f32", "read as f64");
  EXPECT_REFUSED(d.at<float>(6, 0), "row 6", "6x6");
}

TEST_F(ClientTest, ManyThreadsShareOneClient) {
  std::vector<std::jthread> threads(8);
  for (int id = 0; id < 8; ++id) {
    threads[id] = std::jthread([&, id] {
      for (int round = 0; round < 20; ++round) {
        const int64_t k = round % 5 == 0 ? 100'000 : 10;
        const std::vector<int64_t> a(2 * k, id);
        const std::vector<int64_t> b(k, round);
        const Operand right =
            round % 2 == 0 ? Operand(RowMajor(b, k, 1)) : Operand(client_.Put(RowMajor(b, k, 1)));
        EXPECT_THAT(Elements<int64_t>(client_.Multiply(RowMajor(a, 2, k), right)),
                    Each(k * id * round));
      }
    });
  }
  threads.clear();
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(ClientTest, HandlesOutliveTheirClient) {
  const std::array<float, 1> three = {3};
  const StoredMatrix stored = Client(daemon_.address()).Put(RowMajor(three, 1, 1));
  EXPECT_EQ(client_.Multiply(stored, stored).at<float>(0, 0), 9);
}

TEST(Client, ReportsALostDaemonAndConnectsToItsSuccessor) {
  const TemporaryFolder folder;
  const std::vector<std::string> arguments = {"--backend", "cpu", "--listen",
                                              "unix:" + folder / "s"};
  const Client client({.server = arguments.back(), .retry_for = std::chrono::milliseconds(100)});
  const std::array<float, 1> three = {3};
  const View view = RowMajor(three, 1, 1);
  EXPECT_ERROR(client.Multiply(view, view), kUnavailable, "cannot reach gemmd at", folder / "s");

  TestDaemon first(arguments);
  const StoredMatrix stored = client.Put(view);
  first.Kill();
  EXPECT_ERROR(client.Multiply(view, view), kUnavailable);

  const TestDaemon second(arguments);  // It takes over the socket that the first one left.
  EXPECT_EQ(client.Multiply(view, view).at<float>(0, 0), 9);
  EXPECT_ERROR(client.Multiply(view, stored), kServerRestarted, "B: ", "the server restarted");
}

TEST(Client, WaitsForADaemonThatIsStarting) {
  const TemporaryFolder folder;
  const Client client({.server = "unix:" + folder / "s"});
  const Listener claim(Address::Parse("unix:" + folder / "s"));
  auto serving = std::async([&] { return client.IsServing(); });
  // Longer than the client goes on trying an address that nobody has claimed.
  EXPECT_EQ(serving.wait_for(std::chrono::milliseconds(500)), std::future_status::timeout);
  const TestDaemon daemon;
  std::filesystem::create_symlink(Address::Parse(daemon.address()).socket, folder / "s");
  EXPECT_TRUE(serving.get());
}

TEST(Client, ChecksARequestWithoutADaemon) {
  const TemporaryFolder folder;
  const std::vector<float> twelve(12);
  EXPECT_REFUSED(
      Client("unix:" + folder / "s").Multiply(RowMajor(twelve, 4, 3), RowMajor(twelve, 4, 3)),
      "A is 4x3 and B is 4x3");
}

void MultiplyOverTcp(const std::string& backend, int64_t rows, int64_t cols) {
  const TestDaemon daemon({"--backend", backend, "--listen", "127.0.0.1:0"});
  const std::vector<float> ones(rows * cols, 1);
  const Matrix d = daemon.client().Multiply(RowMajor(ones, rows, cols),
                                            RowMajor(std::span(ones).first(cols), cols, 1));
  EXPECT_EQ(Elements<float>(d), std::vector<float>(rows, static_cast<float>(cols)));
}

TEST(Client, MultipliesOverTcp) { MultiplyOverTcp("cpu", 2048, 1025); }

TEST(Client, HugeOperandOverTcp) {
  SKIP_UNLESS_HUGE_IS_ASKED_FOR();
  MultiplyOverTcp("cpu", 32768, 16385);
}

TEST(Client, HugeOperandOverTcpOnTheGpu) {
  SKIP_WITHOUT_GPU();
  SKIP_UNLESS_HUGE_IS_ASKED_FOR();
  MultiplyOverTcp("cuda", 32768, 16385);
}

void MultiplyBeyondTheDevice(const std::string& backend) {
  const TestDaemon daemon(
      {"--backend", backend, "--listen", "127.0.0.1:0", "--device-memory", "1MiB"});
  Random random(9);
  const Ints a = Ints::Of(1100, 700, random);
  const Ints b = Ints::Of(700, 900, random);
  Report report;
  EXPECT_EQ(Values(daemon.client().Multiply(a.view(), b.view(), {.report = &report})), a * b);
  EXPECT_EQ(report.transport, Transport::kStream);
}

TEST(Client, AProductLargerThanTheDeviceStreamsOverTcp) { MultiplyBeyondTheDevice("cpu"); }

TEST(Client, AProductLargerThanTheGpuStreamsOverTcp) {
  SKIP_WITHOUT_GPU();
  MultiplyBeyondTheDevice("cuda");
}

TEST(Packer, AnyRangeOfAnyViewIsThatRangeOfItsPackedForm) {
  Random random(3);
  for (int i = 0; i < 300; ++i) {
    const Shape shape{random.Between(1, 4), random.Between(1, 6), random.Between(1, 6)};
    TestMatrix scattered = TestMatrix::Scattered(ElementType::kF16, shape, random);
    TestMatrix packed(ElementType::kF16, shape, scattered.view().spec().layout);
    scattered.Fill([&](const Shape&) { return random.Real(); });
    packed.Fill([&](const Shape& at) { return scattered.Get(at); });
    const int64_t first = random.Between(0, shape.elements());
    std::vector<std::byte> range(2 * random.Between(0, shape.elements() - first));
    Packer(scattered.view()).Read(2 * first, range);
    ASSERT_TRUE(std::ranges::equal(range, packed.view().bytes().subspan(2 * first, range.size())))
        << "case " << i;
  }
}

}  // namespace
}  // namespace gemm::test
