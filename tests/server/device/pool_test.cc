#include "server/device/pool.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "tests/support/errors.h"
#include "tests/support/random.h"

namespace gemm {
namespace {

// Has `capacity` bytes in all.
struct SmallAllocator final : Allocator {
  explicit SmallAllocator(int64_t bytes) : capacity(bytes) {}

  std::byte* Allocate(int64_t bytes) override {
    if (used + bytes > capacity) throw Error(ErrorCode::kOverloaded, "full");
    used += bytes;
    ++calls;
    return sizes.emplace(new std::byte[bytes], bytes).first->first;
  }
  void Free(std::byte* memory, int64_t bytes) noexcept override {
    EXPECT_EQ(sizes.extract(memory).mapped(), bytes);
    used -= bytes;
    delete[] memory;
  }

  int64_t capacity;
  int64_t used = 0;
  int calls = 0;
  std::map<std::byte*, int64_t> sizes;
};

TEST(Pool, ReusesBlocksAndFreesThemAtItsEnd) {
  SmallAllocator allocator(kGiB);
  {
    Pool pool(allocator, kGiB);
    Pool::Block block = pool.Take(100'000);
    const std::byte* first = block.get();
    block.reset();
    const Pool::Block again = pool.Take(99'000);
    EXPECT_EQ(again.get(), first);
    EXPECT_NE(pool.Take(99'000).get(), first);
    EXPECT_EQ(allocator.calls, 2);
  }
  EXPECT_EQ(allocator.used, 0);
}

TEST(Pool, IdleBlocksMakeWayWithinTheCapacity) {
  SmallAllocator allocator(kGiB);
  Pool pool(allocator, kMiB);
  test::Random random(1);
  for (int i = 0; i < 1000; ++i) {
    const Pool::Block block = pool.Take(random.Between(0, kMiB));
    ASSERT_LE(allocator.used, kMiB);
    ASSERT_EQ(pool.held(), allocator.used);
  }
}

TEST(Pool, GivesUpIdleBlocksBeforeItFails) {
  SmallAllocator allocator(kMiB);
  Pool pool(allocator, kGiB);
  pool.Take(kMiB / 2).reset();
  const Pool::Block all = pool.Take(kMiB);
  EXPECT_ERROR(pool.Take(1), kOverloaded);
  EXPECT_EQ(pool.held(), kMiB);
}

TEST(Pool, SizeClassesWasteLittle) {
  test::Random random(2);
  for (int i = 0; i < 10'000; ++i) {
    const int64_t bytes = random.Between(2048, int64_t{1} << random.Between(12, 56));
    ASSERT_GE(Pool::BlockSize(bytes), bytes);
    ASSERT_LE(Pool::BlockSize(bytes) - bytes, bytes / (bytes >= 64 * kMiB ? 32 : 4));
    ASSERT_LE(Pool::BlockSize(Pool::LargestWithin(bytes)), bytes);
    ASSERT_GT(Pool::BlockSize(Pool::LargestWithin(bytes) + 1), bytes);
  }
}

TEST(Pool, SplitsAnIdleBlockAndJoinsItsPartsInAnyOrder) {
  SmallAllocator allocator(kGiB);
  Pool pool(allocator, kGiB);
  pool.Take(8 * kMiB).reset();
  const std::byte* const whole = allocator.sizes.begin()->first;
  std::array order = {0, 1, 2};
  do {
    std::array parts = {pool.TakePart(kMiB, kGiB), pool.TakePart(2 * kMiB, kGiB),
                        pool.TakePart(4 * kMiB, kGiB)};
    EXPECT_EQ(parts[0].get(), whole);
    EXPECT_EQ(parts[1].get(), whole + kMiB);
    EXPECT_EQ(parts[2].get(), whole + (3 * kMiB));
    EXPECT_EQ(pool.stranded(), kMiB);
    EXPECT_EQ(pool.TakePart(2 * kMiB, kGiB), nullptr);
    for (const int index : order) {
      EXPECT_EQ(pool.TakeIdle(8 * kMiB), nullptr);
      parts[index].reset();
    }
    EXPECT_EQ(pool.stranded(), 0);
    EXPECT_EQ(pool.TakeIdle(8 * kMiB).get(), whole);
  } while (std::ranges::next_permutation(order).found);
  EXPECT_EQ(allocator.calls, 1);
}

TEST(Pool, SplitsNothingForASmallRequestAndFreesNoBlockThatIsSplit) {
  SmallAllocator allocator(kGiB);
  Pool pool(allocator, 8 * kMiB);
  pool.Take(8 * kMiB).reset();
  EXPECT_EQ(pool.TakePart(kMiB / 2, kGiB), nullptr);
  Pool::Block part = pool.TakePart(kMiB, kGiB);
  pool.FreeIdleAbove(0);
  EXPECT_EQ(allocator.used, 8 * kMiB);
  part.reset();
  pool.FreeIdleAbove(0);
  EXPECT_EQ(allocator.used, 0);
}

TEST(Pool, SplitsNoMoreThanItMay) {
  SmallAllocator allocator(kGiB);
  Pool pool(allocator, kGiB);
  std::array blocks = {pool.Take(4 * kMiB), pool.Take(4 * kMiB)};
  blocks = {};
  EXPECT_EQ(pool.TakePart(3 * kMiB, 3 * kMiB), nullptr);
  const Pool::Block part = pool.TakePart(3 * kMiB, 7 * kMiB);
  EXPECT_NE(part, nullptr);
  EXPECT_NE(pool.TakePart(kMiB, 7 * kMiB), nullptr);
  EXPECT_EQ(pool.TakePart(3 * kMiB, 7 * kMiB), nullptr);
  EXPECT_NE(pool.TakePart(3 * kMiB, 8 * kMiB), nullptr);
}

TEST(Pool, PartsNeverOverlapAndAllComeBack) {
  SmallAllocator allocator(kGiB);
  Pool pool(allocator, 64 * kMiB);
  std::array wholes = {pool.Take(32 * kMiB), pool.Take(32 * kMiB)};
  wholes = {};
  test::Random random(3);
  std::array<Pool::Block, 12> parts;
  for (int i = 0; i < 5000; ++i) {
    Pool::Block& part = parts[random.Between(0, std::ssize(parts) - 1)];
    part.reset();
    part = pool.TakePart(random.Between(kMiB, 12 * kMiB), kGiB);
    if (!part) continue;
    const std::byte* const end = part.get() + part.get_deleter().bytes;
    const auto [first, size] = *std::prev(allocator.sizes.upper_bound(part.get()));
    ASSERT_LE(end, first + size);
    for (const Pool::Block& other : parts) {
      if (!other || &other == &part) continue;
      ASSERT_TRUE(end <= other.get() || other.get() + other.get_deleter().bytes <= part.get());
    }
  }
  parts = {};
  EXPECT_EQ(pool.stranded(), 0);
  wholes = {pool.TakeIdle(32 * kMiB), pool.TakeIdle(32 * kMiB)};
  EXPECT_TRUE(wholes[0] && wholes[1]);
  EXPECT_EQ(pool.held(), 64 * kMiB);
}

}  // namespace
}  // namespace gemm
