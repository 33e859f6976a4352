#include "server/jobs/fair_share.h"

#include <gtest/gtest.h>

namespace gemm::test {
namespace {

using namespace std::chrono_literals;

// One device, which always runs a step of the flow whose turn it is.
class FairShareTest : public testing::Test {
 protected:
  struct User {
    FlowKey key;
    Duration step;
    Duration time{};
  };

  size_t Join(const FlowKey& key, Duration step = 1ms, int jobs = 1) {
    users_.push_back({key, step});
    for (int i = 0; i < jobs; ++i) {
      user_of_job_.push_back(users_.size() - 1);
      shares_.Add(key, user_of_job_.size() - 1);
    }
    return users_.size() - 1;
  }

  size_t Next() const { return user_of_job_.at(*shares_.Order().at(0).flow->queued.begin()); }

  // Each user's part of `span`, in percent.
  std::vector<double> Run(Duration span) {
    for (User& user : users_) user.time = {};
    for (Duration passed{}; passed < span;) {
      User& user = users_[Next()];
      shares_.Charge(user.key, user.step);
      user.time += user.step;
      passed += user.step;
    }
    std::vector<double> parts;
    parts.reserve(users_.size());
    for (const User& user : users_) parts.push_back(100.0 * user.time / span);
    return parts;
  }

  FairShare shares_;
  std::vector<User> users_;
  std::vector<size_t> user_of_job_;
};

FlowKey Normal(const char* caller, const char* session = "") {
  return {Priority::kNormal, {caller, session}};
}

TEST_F(FairShareTest, CallersGetEqualTimeWhateverTheNumberAndLengthOfTheirJobs) {
  Join(Normal("many"), 1ms, 1000);
  Join(Normal("long"), 20ms);
  Join(Normal("short"), 100us);
  for (const double part : Run(10s)) EXPECT_NEAR(part, 33.3, 0.5);
}

TEST_F(FairShareTest, ACallersSessionsShareItsPart) {
  Join(Normal("alone"));
  for (const char* session : {"a", "b", "c", "d", "e"}) Join(Normal("crowd", session));
  const std::vector<double> parts = Run(10s);
  EXPECT_NEAR(parts[0], 50, 0.1);
  for (size_t i = 1; i < parts.size(); ++i) EXPECT_NEAR(parts[i], 10, 0.1);
}

TEST_F(FairShareTest, NobodySavesUpTimeByComingLate) {
  Join(Normal("early"));
  Run(60s);
  Join(Normal("late"));
  for (const double part : Run(100ms)) EXPECT_NEAR(part, 50, 2);
}

TEST_F(FairShareTest, ACallerWhoLeavesBetweenJobsKeepsItsDebt) {
  const size_t steady = Join(Normal("steady"));
  const size_t fitful = Join(Normal("fitful"));
  shares_.Charge(users_[fitful].key, 50ms);
  shares_.Remove(users_[fitful].key, fitful);
  shares_.Add(users_[fitful].key, fitful);
  EXPECT_EQ(Run(40ms)[steady], 100);
}

TEST_F(FairShareTest, AHigherPriorityGoesFirstAndStarvesNoLowerOne) {
  Join({Priority::kLow, {"one", ""}});
  Join({Priority::kNormal, {"one", ""}});
  const size_t high = Join({Priority::kHigh, {"one", ""}});
  EXPECT_EQ(Run(50ms)[high], 100);
  const std::vector<double> parts = Run(60s);
  EXPECT_NEAR(parts[1] / parts[2], 1.0 / 8, 0.005);
  EXPECT_NEAR(parts[0], (parts[2] / 64) + (parts[1] / 8), 0.1);
}

TEST_F(FairShareTest, APriorityThatRanAloneOwesNothing) {
  const size_t low = Join({Priority::kLow, {"one", ""}});
  Run(60s);
  Join(Normal("one"));
  EXPECT_NEAR(Run(900ms)[low], 100.0 / 9, 1.5);
}

}  // namespace
}  // namespace gemm::test
