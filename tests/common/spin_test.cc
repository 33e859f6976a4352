#include "common/os/spin.h"

#include <gtest/gtest.h>

namespace gemm::test {
namespace {

TEST(SpinTime, IsLongOnlyAfterAShortProductThatMostlyComputed) {
  using namespace std::chrono_literals;
  const Timings short_product{.queued = 30us, .computing = 800us};
  for (const Timings& other : {Timings{.computing = 20us}, Timings{.computing = 5ms},
                               Timings{.uploading = 900us, .computing = 800us},
                               Timings{.queued = 900us, .computing = 800us}}) {
    AdaptSpinTime(short_product);
    EXPECT_GT(SpinTime(), short_product.computing);
    AdaptSpinTime(other);
    EXPECT_EQ(SpinTime(), kShortSpin);
  }
}

TEST(SpinTime, NobodyLooksOutForAWhileAfterAJobHasQueued) {
  using namespace std::chrono_literals;
  AdaptSpinTime({.queued = 300us, .computing = 500us});
  AdaptSpinTime({.computing = 500us});
  EXPECT_TRUE(IsInACrowd());
  EXPECT_FALSE(LookOut([] { return true; }));
  for (int call = 0; call < 20; ++call) AdaptSpinTime({.queued = 20us, .computing = 20us});
  EXPECT_FALSE(IsInACrowd());
}

}  // namespace
}  // namespace gemm::test
