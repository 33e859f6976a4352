// Who gets which ring, and for how long.
#include "tests/client/local/local_rig.h"
#include "tests/client/local/manual_client.h"
#include "tests/support/errors.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kRingBytes = LocalRig::kRing.bytes;

// WarmUp then only makes rings.
constexpr RigOptions kTooSmallToRehearse{.tiny_steps = true, .host_bytes = 8 * kMiB};

Transport TransportOfAProduct(const Client& client) {
  static const Lendable given;
  Report report;
  EXPECT_EQ(Values(client.Multiply(given.a.view(), given.b.view(), {.report = &report})),
            given.product);
  return report.transport;
}

// Of gemmd_pool_<kind>_bytes.
int64_t PoolGauge(LocalRig& rig, const std::string& kind, const std::string& pool) {
  const std::string all = rig.frontend().ScrapeMetrics();
  const std::string series = "\ngemmd_pool_" + kind + "_bytes{pool=\"" + pool + "\"} ";
  const size_t at = all.find(series);
  return at == std::string::npos ? -1
                                 : static_cast<int64_t>(std::stod(all.substr(at + series.size())));
}

bool IsAll(std::span<const std::byte> ring, std::byte value) {
  return std::ranges::count(ring, value) == kRingBytes;
}

TEST(Rings, EachSessionsIsItsOwnAndStartsZeroed) {
  const Lendable given;
  for (const bool kept_ready : {false, true}) {
    LocalRig rig(kTooSmallToRehearse);
    if (kept_ready) rig.frontend().WarmUp(true, false);
    ManualClient staying(rig.address());
    staying.Begin(given.a, given.b);
    ASSERT_EQ(staying.Finish(), given.product);
    std::ranges::fill(staying.ring(), std::byte{1});
    for (int i = 0; i < 4; ++i) {
      ManualClient passing(rig.address());
      passing.Begin(given.a, given.b);
      const wire::Piece first = passing.NextPiece().value();
      EXPECT_TRUE(IsAll(passing.ring(), std::byte{0}));
      passing.Serve(first);
      EXPECT_EQ(passing.Finish(), given.product);
      rig.clock().Pass(1s);
    }
    EXPECT_TRUE(IsAll(staying.ring(), std::byte{1}));
  }
}

TEST(Rings, AnIdleOneGoesBackAndItsClientGetsAnother) {
  LocalRig rig;
  const Client client = rig.NewClient();
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(TransportOfAProduct(client), Transport::kSharedMemory);
    ASSERT_TRUE(rig.Rests());
    rig.clock().Pass(1s);  // Rings are looked at this often.
    rig.clock().Pass(Rings::kIdleTime - 1s);
    EXPECT_EQ(rig.Shared().used_bytes, kRingBytes);
    rig.clock().Pass(1s);
    EXPECT_TRUE(rig.Empties());
  }
}

TEST(Rings, AnIdleOneGoesBackThoughNewClientsKeepComing) {
  LocalRig rig;
  const Client idle = rig.NewClient();
  TransportOfAProduct(idle);
  ASSERT_TRUE(rig.Rests());
  rig.clock().Pass(1s);
  rig.clock().Pass(Rings::kIdleTime - 1s);
  const Lendable given;
  for (int i = 0; i < 25; ++i) {
    ManualClient passing(rig.address());
    passing.Begin(given.a, given.b);
    passing.ServeNext(1);
    rig.clock().Pass(50ms);
  }
  EXPECT_TRUE(rig.Empties());
}

TEST(Rings, AnIdleOneMakesWayForAnotherClientsRing) {
  LocalRig rig({.tiny_steps = true}, 1);
  const std::array clients = {rig.NewClient(), rig.NewClient()};
  for (int turn = 0; turn < 4; ++turn) {
    EXPECT_EQ(TransportOfAProduct(clients[turn % 2]), Transport::kSharedMemory);
    ASSERT_TRUE(rig.Rests());
  }
  EXPECT_EQ(rig.Shared().refusals, 0);
}

TEST(Rings, WarmingUpRunsNothingOnADeviceWithLittleMemory) {
  LocalRig rig({.device_bytes = 64 * kKiB});
  rig.frontend().WarmUp(true, true);
  EXPECT_EQ(rig.device().operations(), 0);
  EXPECT_EQ(TransportOfAProduct(rig.NewClient()), Transport::kSharedMemory);
}

TEST(Rings, AnIdleOneMakesWayForAMatrix) {
  LocalRig rig({.tiny_steps = true, .host_bytes = kMiB});
  const Client client = rig.NewClient();
  TransportOfAProduct(client);
  ASSERT_TRUE(rig.Rests());
  EXPECT_EQ(rig.Shared().used_bytes, kRingBytes);
  Random random(1);
  rig.Put(Ints::Of(512, 512, random));
  EXPECT_EQ(rig.Shared().used_bytes, 0);
}

TEST(Rings, OneThatIsInUseStaysAndOthersDoWithout) {
  LocalRig rig({.tiny_steps = true}, 1);
  const Lendable given;
  ManualClient slow(rig.address());
  slow.Begin(given.a, given.b);
  slow.ServeNext(2);
  for (int i = 0; i < 3; ++i) rig.clock().Pass(Rings::kIdleTime);
  EXPECT_EQ(TransportOfAProduct(rig.NewClient()), Transport::kStream);
  EXPECT_EQ(rig.Shared().refusals, 1);
  EXPECT_THAT(rig.frontend().ScrapeMetrics(),
              testing::HasSubstr("\ngemmd_shared_memory_refusals_total 1"));
  EXPECT_EQ(slow.Finish(), given.product);
}

TEST(Rings, ThePoolMetricsCountEachByteOnce) {
  LocalRig rig(kTooSmallToRehearse);
  const Client client = rig.NewClient();
  const Lendable given;
  const StoredMatrix stored = client.Put(given.a.view());
  const Matrix allocated = client.Allocate({.type = ElementType::kI8, .rows = 1, .cols = kMiB});
  const int64_t unshared = Pool::BlockSize(given.a.bytes());
  const int64_t shared = kRingBytes + kMiB;
  for (const char* kind : {"used", "allocated"}) {
    EXPECT_EQ(PoolGauge(rig, kind, "host"), unshared) << kind;
    EXPECT_EQ(PoolGauge(rig, kind, "shared"), shared) << kind;
  }
  const ServerInfo info = client.Info();
  EXPECT_EQ(info.host_memory.used_bytes, unshared + shared);
  EXPECT_EQ(info.host_memory.pooled_bytes, unshared + shared);
  EXPECT_EQ(info.shared_memory.used_bytes, shared);

  rig.frontend().WarmUp(true, true);
  EXPECT_EQ(PoolGauge(rig, "allocated", "host"), unshared + kRingBytes);
  EXPECT_EQ(PoolGauge(rig, "allocated", "shared"), shared + (2 * kRingBytes));
  EXPECT_EQ(PoolGauge(rig, "used", "host") + PoolGauge(rig, "used", "shared"), unshared + shared);
}

}  // namespace
}  // namespace gemm::test
