// What keeps a job: its session, a hold, a name, or another job.
#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

class LifetimesTest : public testing::Test {
 protected:
  void TearDown() override { rig_.device().Release(); }

  Owner Open() { return {kCaller, frontend_.Attach({kCaller, ""}, 2s)}; }
  void End(const Owner& owner) {
    frontend_.Detach(owner);
    rig_.clock().Pass(2s);
  }
  // `a` times x_, in a job that ends with its session.
  std::string SubmitTied(const Owner& owner, ServiceRig::Source a, wire::JobMessage settings = {},
                         const std::string& retry_id = "") {
    IncomingJob call = ServiceRig::Call(std::move(a), x_, std::move(settings));
    call.owner = owner;
    call.submission = {.retry_id = retry_id, .ends_with_session = true};
    return frontend_.Submit(std::move(call)).id;
  }

  ServiceRig rig_{{.lanes = 1, .max_ids = 4}};
  Frontend& frontend_ = rig_.frontend();
  const Owner owner_ = Open();
  Random random_{3};
  const Ints x_ = Ints::Of(4, 4, random_);
};

TEST_F(LifetimesTest, ASessionsJobsNeverExpireAndGoWithIt) {
  const std::string finished = SubmitTied(owner_, x_);
  const std::string failed = SubmitTied(owner_, x_, {.timeout = 0s});
  rig_.Wait(finished);
  rig_.Wait(failed);
  rig_.clock().Pass(5 * ServiceRig::kTimeToLive);
  EXPECT_EQ(rig_.Read(finished), x_ * x_);
  EXPECT_EQ(rig_.Wait(failed).state, JobState::kFailed);

  rig_.device().Hold();
  std::vector<std::string> pending = {SubmitTied(owner_, x_)};
  while (pending.size() < 15) pending.push_back(SubmitTied(owner_, pending.back()));
  End(owner_);
  for (const std::string& id : pending) {
    EXPECT_TRUE(IsError(rig_.Wait(id).error, ErrorCode::kCancelled, {"client has gone"}));
  }
  EXPECT_ERROR(rig_.Read(finished), kNotFound, "went with the client");
  rig_.device().Release();
  EXPECT_TRUE(rig_.Empties());
  EXPECT_TRUE(Eventually([&] { return frontend_.lifecycle().idle(); }));
  rig_.clock().Pass(2 * ServiceRig::kTimeToLive);
  EXPECT_TRUE(frontend_.ListJobs(kCaller, {}).items.empty());
}

TEST_F(LifetimesTest, AJobThatLastsKeepsAllThatItDependsOn) {
  rig_.device().Hold();
  const auto chain = [&] { return SubmitTied(owner_, SubmitTied(owner_, x_)); };
  const std::string plain = rig_.Submit(chain(), x_);
  const std::string held = SubmitTied(owner_, chain());
  frontend_.HoldJob(owner_, held);
  SubmitTied(owner_, chain(), {.outputs = {{.name = "d"}}});
  const std::string unwanted = chain();
  End(owner_);
  EXPECT_EQ(rig_.Wait(unwanted).state, JobState::kCancelled);
  rig_.device().Release();
  for (const std::string& reference : {plain, held, Cat("@d")}) {
    EXPECT_EQ(rig_.Collect(reference), x_ * x_ * x_ * x_) << reference;
  }
  EXPECT_TRUE(rig_.Empties());
}

TEST_F(LifetimesTest, AHeldJobExpiresAWholeTimeToLiveAfterItsLastHold) {
  const std::string id = rig_.Submit(x_, x_);
  rig_.Wait(id);
  const Owner other = Open();
  const std::string hold = frontend_.HoldJob(owner_, id).hold_id;
  frontend_.HoldJob(other, id);
  EXPECT_ERROR(rig_.Read(hold), kNotFound);
  EXPECT_TRUE(frontend_.Delete(kCaller, hold));
  rig_.clock().Pass(5 * ServiceRig::kTimeToLive);
  rig_.clock().Pass(59min);
  End(other);
  rig_.clock().Pass(59min);
  EXPECT_TRUE(frontend_.GetJob(kCaller, id).has_result);
  rig_.clock().Pass(1min);
  EXPECT_ERROR(frontend_.HoldJob(owner_, id), kExpired);
  EXPECT_TRUE(rig_.Empties());
}

TEST_F(LifetimesTest, ARetryAfterItsSessionHasEndedStartsAnewUnlessItHasANameToChange) {
  const wire::JobMessage named{.outputs = {{.name = "d"}}};
  const std::string first = SubmitTied(owner_, x_, {}, "one");
  const std::string with_name = SubmitTied(owner_, x_, named, "two");
  EXPECT_EQ(SubmitTied(owner_, x_, {}, "one"), first);
  End(owner_);
  const Owner next = Open();
  EXPECT_EQ(rig_.Read(SubmitTied(next, x_, {}, "one")), x_ * x_);
  EXPECT_EQ(SubmitTied(next, x_, named, "two"), with_name);
}

TEST_F(LifetimesTest, AReleaseDeletesOnlyItsCallersResultThatNobodyHasHeld) {
  const std::string plain = SubmitTied(owner_, x_, {}, "plain");
  const std::string held = SubmitTied(owner_, x_, {}, "held");
  frontend_.Delete(kCaller, frontend_.HoldJob(Open(), held).hold_id);
  EXPECT_FALSE(frontend_.Delete("other", "~plain"));
  EXPECT_FALSE(frontend_.Delete(kCaller, "~held"));
  EXPECT_TRUE(frontend_.Delete(kCaller, "~plain"));
  EXPECT_ERROR(rig_.Read(plain), kNotFound, "deleted");
  EXPECT_EQ(rig_.Collect(held), x_ * x_);
  EXPECT_TRUE(rig_.Empties());
}

TEST_F(LifetimesTest, ASubmissionThatItsReleaseOvertookIsRefusedWhileThatIsRemembered) {
  for (size_t i = 0; i <= JobTable::kMostSpent; ++i) frontend_.Delete(kCaller, Cat("~", i));
  EXPECT_ERROR(SubmitTied(owner_, x_, {}, "1"), kCancelled, "released");
  EXPECT_EQ(rig_.Collect(SubmitTied(owner_, x_, {}, "0")), x_ * x_);
  EXPECT_TRUE(rig_.Empties());
}

TEST_F(LifetimesTest, AStoppingDaemonDoesNotWaitForTheMiddleOfAChain) {
  const std::string last = SubmitTied(owner_, SubmitTied(owner_, x_));
  rig_.Wait(last);
  EXPECT_FALSE(frontend_.lifecycle().idle());
  frontend_.Delete(kCaller, last);
  EXPECT_TRUE(Eventually([&] { return frontend_.lifecycle().idle(); }));
}

TEST_F(LifetimesTest, AStoppingDaemonWaitsForAMiddleResultThatIsHeldUntilItIsFetched) {
  const std::string middle = SubmitTied(owner_, x_);
  rig_.Collect(SubmitTied(owner_, middle));
  ASSERT_TRUE(Eventually([&] { return frontend_.lifecycle().idle(); }));
  frontend_.HoldJob(owner_, middle);
  EXPECT_FALSE(frontend_.lifecycle().idle());
  Expected<WaitResult> fetched;
  frontend_.WaitJob(owner_, middle, std::nullopt, true, {}, fetched.reply());
  fetched.Get();
  frontend_.HoldJob(owner_, middle);
  EXPECT_TRUE(frontend_.lifecycle().idle());
}

TEST_F(LifetimesTest, AStoppingDaemonWaitsForAMiddleFailureThatIsHeldUntilItIsTold) {
  rig_.device().Hold();
  const std::string middle = SubmitTied(owner_, x_, {.timeout = 1s});
  const std::string last = SubmitTied(owner_, middle);
  rig_.device().WaitUntilHolding(1);
  rig_.clock().Pass(1s);
  rig_.Wait(last);
  ASSERT_TRUE(Eventually([&] { return frontend_.lifecycle().idle(); }));
  frontend_.HoldJob(owner_, middle);
  EXPECT_FALSE(frontend_.lifecycle().idle());
  EXPECT_EQ(rig_.Wait(middle).state, JobState::kFailed);
  frontend_.HoldJob(owner_, middle);
  EXPECT_TRUE(frontend_.lifecycle().idle());
}

TEST_F(LifetimesTest, AHoldThatIsRefusedLeavesTheJobToEndWithItsSession) {
  const std::string id = SubmitTied(owner_, x_);
  for (int i = 0; i < 4; ++i) rig_.Put(x_, owner_);
  EXPECT_ERROR(frontend_.HoldJob(owner_, id), kOverloaded, "matrix ids");
  End(owner_);
  EXPECT_FALSE(rig_.Wait(id).has_result);
}

TEST_F(LifetimesTest, OnlyAnOpenSessionCanHaveOrHoldAJob) {
  const std::string id = SubmitTied(owner_, x_);
  EXPECT_REFUSED(SubmitTied({kCaller, ""}, x_), "no session_id");
  EXPECT_REFUSED(frontend_.HoldJob({kCaller, ""}, id), "no session_id");
  EXPECT_ERROR(frontend_.HoldJob({"other", frontend_.Attach({"other", ""}, 0s)}, id), kNotFound);
  End(owner_);
  EXPECT_ERROR(SubmitTied(owner_, x_), kNotFound, "session");
  EXPECT_ERROR(frontend_.HoldJob(owner_, id), kNotFound, "session");
}

}  // namespace
}  // namespace gemm::test
