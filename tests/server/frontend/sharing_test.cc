// Whose steps run, on a device where each takes a millisecond of the fake clock.
#include <algorithm>

#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using enum Priority;

constexpr const char* kCaller = ServiceRig::kCaller;

class SharingTest : public testing::Test {
 protected:
  // The device has one lane, and is held.
  void Start(RigOptions options = {}) {
    options.tiny_steps = true;
    options.lanes = 1;
    rig_ = std::make_unique<ServiceRig>(options);
    rig_->device().AfterOperating([this] { rig_->clock().Pass(1ms); });
    rig_->device().Hold();
  }

  std::string Small(Priority priority = kNormal, const char* caller = kCaller) {
    return rig_->Submit(small_, small_, {.priority = priority}, caller);
  }

  // Returns once the jobs so far have their memory, and have reached the scheduler.
  void Settle() {
    ASSERT_TRUE(Eventually([this] {
      const MemoryInfo host = rig_->frontend().Info().host_memory;
      return host.pooled_bytes >= host.used_bytes;
    }));
    rig_->Cancel(Small(kLow, "idle"), "idle");
  }

  // When it started. All jobs are submitted at the same time.
  Duration StartOf(const std::string& id, const char* caller = kCaller) {
    const JobStatus status = rig_->Wait(id, caller);
    EXPECT_EQ(status.state, JobState::kSucceeded);
    return status.timings.queued;
  }

  void Occupy() {
    Small(kNormal, "first");
    rig_->device().WaitUntilHolding(3);
  }

  Random random_{4};
  const Ints small_ = Ints::Of(4, 4, random_);
  const Ints large_ = Ints::Of(400, 400, random_);
  std::unique_ptr<ServiceRig> rig_;
};

TEST_F(SharingTest, ACallerWithFewJobsDoesNotWaitBehindOneWithMany) {
  Start();
  Occupy();
  std::vector<std::string> many(300);
  std::vector<std::string> few(20);
  for (std::string& id : many) id = Small();
  for (std::string& id : few) id = Small(kNormal, "other");
  Settle();
  rig_->device().Release();
  const Duration last = StartOf(few.back(), "other");
  const auto before = [&](const std::string& id) { return StartOf(id) < last; };
  EXPECT_THAT(std::ranges::count_if(many, before),
              testing::AllOf(testing::Ge(16), testing::Le(24)));
}

TEST_F(SharingTest, HigherPrioritiesGoFirstAndLowerOnesDoNotStarve) {
  Start();
  Occupy();
  const std::string low = Small(kLow);
  std::vector<std::string> normal(100);
  for (std::string& id : normal) id = Small();
  Settle();
  rig_->device().Release();
  EXPECT_GT(StartOf(low), StartOf(normal[10]));
  EXPECT_LT(StartOf(low), StartOf(normal[50]));
}

TEST_F(SharingTest, AJobLendsItsPriorityToThoseThatItWaitsFor) {
  Start();
  Occupy();
  const std::string normal = Small();
  const std::string first = Small(kLow);
  const std::string second = rig_->Submit(first, small_, {.priority = kLow});
  rig_->Submit(second, small_, {.priority = kHigh});
  Settle();
  EXPECT_EQ(rig_->frontend().GetJob(kCaller, first).state, JobState::kRunning);
  EXPECT_EQ(rig_->frontend().GetJob(kCaller, normal).state, JobState::kQueued);
  rig_->device().Release();
}

// The long job has the only lane, and all the memory that it may.
TEST_F(SharingTest, ASmallUrgentJobOvertakesALongOneBetweenItsSteps) {
  Start({.device_bytes = 1 * kMiB});
  const std::string slow = rig_->Submit(large_, large_);
  rig_->device().WaitUntilHolding(16);
  const std::string urgent = Small(kHigh);
  rig_->device().WaitUntilHolding(16 + 3);
  rig_->device().Release();
  EXPECT_EQ(StartOf(urgent), 0ms);
  EXPECT_EQ(rig_->Collect(urgent), small_ * small_);
  EXPECT_EQ(rig_->Collect(slow), large_ * large_);
}

TEST_F(SharingTest, AnotherCallersJobGetsTheLaneOfALongOne) {
  Start();
  const std::string slow = rig_->Submit(large_, large_);
  rig_->device().WaitUntilHolding(16);
  const std::string own = Small();
  const std::string others = Small(kNormal, "other");
  Settle();
  rig_->device().Release();
  EXPECT_LT(StartOf(others, "other"), 35ms);
  EXPECT_GT(StartOf(own), 100ms);
  EXPECT_EQ(rig_->Collect(slow), large_ * large_);
}

}  // namespace
}  // namespace gemm::test
