#include "server/device/pool.h"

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
    return sizes.emplace(new std::byte, bytes).first->first;
  }
  void Free(std::byte* memory, int64_t bytes) noexcept override {
    EXPECT_EQ(sizes.extract(memory).mapped(), bytes);
    used -= bytes;
    delete memory;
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

}  // namespace
}  // namespace gemm
