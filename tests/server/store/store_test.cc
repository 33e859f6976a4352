#include "server/store/store.h"

#include <array>

#include "tests/support/errors.h"
#include "tests/support/rig.h"

namespace gemm::test {
namespace {

using Presence = DeviceMemory::Presence;

std::vector<BufferPtr> Create(Rig& rig, size_t count, int64_t bytes) {
  return rig.NewBuffers({bytes, true}, count);
}

TEST(Store, AReservationIsWholeOrNothing) {
  Rig rig({.host_bytes = 4 * kMiB});
  const int64_t at_start = rig.device().allocations();
  std::vector<BufferPtr> held = Create(rig, 2, kMiB);
  EXPECT_ERROR(Create(rig, 3, kMiB), kOverloaded, "3 MiB", "2 MiB", "--host-memory of 4 MiB");
  EXPECT_ERROR(Create(rig, 5, kMiB), kTooLarge, "5 MiB", "--host-memory is 4 MiB");
  EXPECT_EQ(rig.BytesInUse(), 2 * kMiB);
  EXPECT_EQ(rig.device().allocations() - at_start, 2);
  held.pop_back();
  EXPECT_EQ(Create(rig, 3, kMiB).size(), 3);
}

TEST(Store, AFailedAllocationGivesTheWholeReservationBack) {
  Rig rig;
  rig.device().FailAllocationsAfter(2);
  EXPECT_ERROR(Create(rig, 4, kMiB), kOverloaded);
  EXPECT_EQ(rig.BytesInUse(), 0);
}

TEST(Store, IdleRingsAndIdleBlocksMakeWayForEachOther) {
  Rig rig({.host_bytes = 8 * kMiB});
  const auto take_rings = [&] {
    std::array<Pool::Block, 7> rings;
    for (Pool::Block& ring : rings) ring = rig.store().private_rings().Take(kMiB);
    return rig.store().host_info().pooled_bytes;
  };
  EXPECT_EQ(take_rings(), 7 * kMiB);
  Create(rig, 1, 6 * kMiB);
  EXPECT_EQ(rig.store().host_info().pooled_bytes, 8 * kMiB);
  EXPECT_EQ(take_rings(), 7 * kMiB);
}

TEST(DeviceMemory, ASmallGrantKeepsNoLargeOneOutWhateverBlocksWereIdle) {
  for (const int64_t idle : {4, 7, 8, 20, 44}) {
    Rig rig({.device_bytes = 64 * kMiB});
    DeviceMemory& memory = rig.store().device(0);
    GrowAndGrant(memory, idle * kMiB, {}, false);
    const auto small = GrowAndGrant(memory, 2 * kMiB, {}, false).grant;
    const int64_t room = Pool::LargestWithin(memory.Room(false));
    EXPECT_GE(room, 52 * kMiB) << idle;
    const auto large = GrowAndGrant(memory, room, {}, false).grant;
    EXPECT_NE(large, nullptr) << idle;
    EXPECT_NE(GrowAndGrant(memory, 4 * kMiB, {}, true).grant, nullptr) << idle;
  }
}

TEST(DeviceMemory, AGrowthKeepsTheReplicasThatItsJobHasAlready) {
  Rig rig({.device_bytes = 4 * kMiB});
  DeviceMemory& memory = rig.store().device(0);
  const std::vector<BufferPtr> buffers = Create(rig, 1, 2 * kMiB);
  GrowAndGrant(memory, 0, buffers, true).grant->KeepReplicas();
  auto growth = memory.TryGrant(kMiB, buffers, true).first.growth;
  ASSERT_NE(growth, nullptr);
  EXPECT_EQ(GrowAndGrant(memory, 3 * kMiB, {}, true).grant, nullptr);
  growth.reset();
  EXPECT_EQ(memory.PresenceOf(*buffers[0]), Presence::kPresent);
  EXPECT_EQ(memory.Room(true), 4 * kMiB);
}

TEST(DeviceMemory, JobsThatLackTheSameReplicaMakeRoomForItOnce) {
  Rig rig({.device_bytes = 5 * kMiB});
  DeviceMemory& memory = rig.store().device(0);
  const std::vector<BufferPtr> others = Create(rig, 1, 2 * kMiB);
  const std::vector<BufferPtr> shared = Create(rig, 1, 2 * kMiB);
  GrowAndGrant(memory, 0, others, true).grant->KeepReplicas();
  auto growth = memory.TryGrant(0, shared, true).first.growth;
  ASSERT_NE(growth, nullptr);
  EXPECT_TRUE(memory.TryGrant(0, shared, true).first.empty());
  growth.reset();
  EXPECT_NE(GrowAndGrant(memory, 0, shared, true).grant, nullptr);
  EXPECT_EQ(memory.PresenceOf(*others[0]), Presence::kPresent);
}

TEST(DeviceMemory, EvictsTheLeastRecentlyUsedReplicaThatIsNotInUse) {
  Rig rig({.device_bytes = 3 * kMiB});
  constexpr bool kUrgent = true;  // Such a grant may use all of the budget.
  DeviceMemory& memory = rig.store().device(0);
  const std::vector<BufferPtr> buffers = Create(rig, 4, kMiB);
  const auto use = [&](size_t index) {
    auto grant = GrowAndGrant(memory, 0, std::array{buffers[index]}, kUrgent).grant;
    grant->KeepReplicas();
    return grant;
  };
  const auto in_use = use(0);
  EXPECT_TRUE(use(1)->must_fill(0));
  EXPECT_TRUE(use(2)->must_fill(0));
  EXPECT_FALSE(use(1)->must_fill(0));
  use(3);
  EXPECT_EQ(memory.PresenceOf(*buffers[0]), Presence::kInUse);
  EXPECT_EQ(memory.PresenceOf(*buffers[1]), Presence::kPresent);
  EXPECT_EQ(memory.PresenceOf(*buffers[2]), Presence::kAbsent);

  // A grant that cannot be made evicts nothing.
  EXPECT_EQ(GrowAndGrant(memory, 3 * kMiB, {}, kUrgent).grant, nullptr);
  EXPECT_EQ(memory.info().used_bytes, 3 * kMiB);
  EXPECT_NE(GrowAndGrant(memory, 2 * kMiB, {}, kUrgent).grant, nullptr);
  EXPECT_EQ(memory.info().used_bytes, kMiB);
}

TEST(DeviceMemory, ASixteenthIsKeptForUrgentGrants) {
  Rig rig({.device_bytes = 16 * kMiB});
  DeviceMemory& memory = rig.store().device(0);
  const auto most = GrowAndGrant(memory, 8 * kMiB, Create(rig, 7, kMiB), false).grant;
  ASSERT_NE(most, nullptr);
  EXPECT_EQ(GrowAndGrant(memory, 1, {}, false).grant, nullptr);
  EXPECT_NE(GrowAndGrant(memory, kMiB, {}, true).grant, nullptr);
}

TEST(DeviceMemory, AnOnlyCopyIsNotEvictedUntilItHasBeenSaved) {
  Rig rig({.device_bytes = 2 * kMiB});
  DeviceMemory& memory = rig.store().device(0);
  const std::vector<BufferPtr> buffers = Create(rig, 1, kMiB);
  GrowAndGrant(memory, 0, buffers, true).grant->KeepReplicas();
  buffers[0]->set_on_host(false);
  EXPECT_EQ(GrowAndGrant(memory, 2 * kMiB, {}, true).first.to_save, buffers);
  EXPECT_EQ(memory.PresenceOf(*buffers[0]), Presence::kPresent);
  buffers[0]->set_on_host(true);
  EXPECT_NE(GrowAndGrant(memory, 2 * kMiB, {}, true).grant, nullptr);
  EXPECT_EQ(memory.PresenceOf(*buffers[0]), Presence::kAbsent);
}

TEST(DeviceMemory, AReplicaGoesWithItsBufferOrWithAJobThatDidNotFillIt) {
  Rig rig;
  DeviceMemory& memory = rig.store().device(0);
  std::vector<BufferPtr> buffers = Create(rig, 1, kMiB);
  auto grant = GrowAndGrant(memory, 0, std::array{buffers[0], buffers[0]}, false).grant;
  EXPECT_EQ(grant->replica(0), grant->replica(1));
  EXPECT_FALSE(grant->must_fill(1));
  EXPECT_EQ(memory.PresenceOf(*buffers[0]), Presence::kFilling);
  grant.reset();
  EXPECT_EQ(memory.PresenceOf(*buffers[0]), Presence::kAbsent);

  GrowAndGrant(memory, 0, buffers, false).grant->KeepReplicas();
  EXPECT_EQ(memory.info().used_bytes, kMiB);
  buffers.clear();
  EXPECT_EQ(rig.BytesInUse(), 0);
}

TEST(DeviceMemory, AGrantAllocatesNothingAndAGrowthHoldsItsRoom) {
  Rig rig({.device_bytes = 4 * kMiB});
  DeviceMemory& memory = rig.store().device(0);
  const int64_t at_start = rig.device().allocations();
  std::shared_ptr<DeviceMemory::Growth> growth = memory.TryGrant(3 * kMiB, {}, true).first.growth;
  ASSERT_NE(growth, nullptr);
  EXPECT_EQ(rig.device().allocations(), at_start);
  EXPECT_EQ(memory.Room(true), kMiB);
  growth->Allocate();
  EXPECT_FALSE(growth->Conclude());
  growth.reset();
  EXPECT_NE(memory.TryGrant(3 * kMiB, {}, true).grant, nullptr);
  EXPECT_EQ(rig.device().allocations(), at_start + 1);
}

TEST(DeviceMemory, ThePoolStaysWithinTheBudgetThoughItsBlocksAreSplit) {
  constexpr int64_t kBudget = 32 * kMiB;
  Rig rig({.device_bytes = kBudget});
  DeviceMemory& memory = rig.store().device(0);
  const std::vector<BufferPtr> buffers = Create(rig, 6, 3 * kMiB);
  std::array<std::unique_ptr<DeviceMemory::Grant>, 4> grants;
  Random random(5);
  int granted = 0;
  for (int i = 0; i < 500; ++i) {
    auto& grant = grants[random.Between(0, 3)];
    grant.reset();
    const std::vector replicas(random.Between(0, 1), random.From(buffers));
    grant = GrowAndGrant(memory, random.Between(1, random.OneIn(2) ? 3 : 16) * kMiB, replicas, true)
                .grant;
    ASSERT_LE(memory.info().pooled_bytes, kBudget) << "grant " << i;
    if (!grant) continue;
    grant->KeepReplicas();
    ++granted;
  }
  EXPECT_GT(granted, 200);
  grants = {};
  EXPECT_NE(GrowAndGrant(memory, kBudget, {}, true).grant, nullptr);
}

}  // namespace
}  // namespace gemm::test
