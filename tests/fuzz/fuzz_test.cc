// Keeps the fuzz targets working between runs of scripts/fuzz.sh.
#include <gtest/gtest.h>

#include <map>
#include <vector>

#include "tests/fuzz/targets.h"
#include "tests/support/random.h"

namespace gemm::test {
namespace {

TEST(Fuzz, RandomRequestsAreRefusedOrPlannedRightly) {
  constexpr int kCases = 3000;
  Random random(1);
  std::map<PlanDepth, int> seen;
  for (int i = 0; i < kCases && !HasFailure(); ++i) {
    SCOPED_TRACE(i);
    std::vector<uint8_t> bytes(256);
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.Bits());
    ++seen[FuzzPlan(bytes)];
  }
  using enum PlanDepth;
  EXPECT_LT(seen[kRefused], kCases / 2);
  for (const PlanDepth depth : {kRefused, kFirstSteps, kEveryStep, kEveryByte}) {
    EXPECT_GE(seen[depth], kCases / 20) << "too few cases of depth " << static_cast<int>(depth);
  }
}

}  // namespace
}  // namespace gemm::test
