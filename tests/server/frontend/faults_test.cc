// Each allocation, copy and launch fails in turn.
#include "tests/support/errors.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

// Two chained jobs on a stored matrix, whose results fill the device so that a third evicts one.
class FaultsTest : public testing::Test {
 protected:
  static constexpr RigOptions kOptions{.tiny_steps = true, .lanes = 1, .device_bytes = 160 * kKiB};

  // Each step's Error must be `code`, or follow from one that is. Returns whether there was any.
  bool Run(ServiceRig& rig, ErrorCode code) {
    bool failed = false;
    const auto check = [&](const std::optional<Error>& error) {
      if (!error) return;
      const bool follows = failed && error->code() == ErrorCode::kDependencyFailed;
      EXPECT_TRUE(IsError(error, follows ? error->code() : code, {"injected fault"}));
      failed = true;
    };
    check(ErrorOf([&] { rig.PutAs("w", w_); }));
    if (failed) return true;

    std::vector<std::string> jobs = {rig.Submit(x_, "@w")};
    while (jobs.size() < 5) jobs.push_back(rig.Submit(jobs.back(), "@w"));
    for (const std::string& id : jobs) {
      const JobStatus status = rig.Wait(id);
      EXPECT_EQ(status.state, status.error ? JobState::kFailed : JobState::kSucceeded);
      check(status.error);
    }
    Ints expected = x_;
    for (const std::string& id : jobs) {
      expected = expected * w_;
      if (rig.Wait(id).error) break;
      // A copy to the host that fails loses nothing.
      check(ErrorOf([&] { rig.Read(id); }));
      EXPECT_EQ(rig.Collect(id), expected);
    }
    rig.frontend().Delete(kCaller, "@w");
    return failed;
  }

  void ExpectUnharmed(ServiceRig& rig) {
    rig.device().StopFailing();
    ASSERT_TRUE(rig.Empties());
    EXPECT_EQ(rig.Collect(rig.Submit(x_, w_)), x_ * w_);
  }

  Random random_{3};
  const Ints x_ = Ints::Of(512, 16, random_);
  const Ints w_ = Ints::Of(16, 16, random_);
};

TEST_F(FaultsTest, EachCopyAndLaunch) {
  ServiceRig rig(kOptions);
  ASSERT_FALSE(Run(rig, ErrorCode::kDeviceFailure));
  const int64_t operations = rig.device().operations();
  ASSERT_GT(operations, 20);
  for (int64_t i = 0; i < operations; ++i) {
    SCOPED_TRACE(i);
    rig.device().FailOperationAfter(i);
    EXPECT_TRUE(Run(rig, ErrorCode::kDeviceFailure));
    ASSERT_NO_FATAL_FAILURE(ExpectUnharmed(rig));
  }
}

// Its output still holds what an earlier job left, and a client may be able to read the target.
TEST_F(FaultsTest, NothingIsCopiedOutAfterALaunchThatFailed) {
  ServiceRig rig;
  rig.device().FailAtLaunch();
  rig.device().FailOperationAfter(1);
  Expected<JobResult> result;
  rig.frontend().Run(ServiceRig::Call(w_, w_), {}, result.reply());
  EXPECT_ERROR(result.Get(), kDeviceFailure, "injected fault");
  EXPECT_EQ(rig.device().multiplies(), 1);
  EXPECT_EQ(rig.device().downloaded_bytes(), 0);
  ExpectUnharmed(rig);
}

TEST_F(FaultsTest, EachAllocation) {
  RigOptions options = kOptions;
  options.direct = true;  // So that the device allocates the buffers on the host as well.
  int64_t count = 0;
  for (bool failed = true; failed; ++count) {
    SCOPED_TRACE(count);
    ServiceRig rig(options);
    rig.device().FailAllocationsAfter(count);
    failed = Run(rig, ErrorCode::kOverloaded);
    ASSERT_NO_FATAL_FAILURE(ExpectUnharmed(rig));
  }
  EXPECT_GT(count, 10);
}

}  // namespace
}  // namespace gemm::test
