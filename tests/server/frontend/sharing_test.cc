// Whose steps run, on a device where each takes a millisecond of the fake clock.
#include <algorithm>

#include "tests/support/errors.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using enum Priority;
using testing::AllOf;
using testing::Ge;
using testing::Le;

class SharingTest : public testing::Test {
 protected:
  // The device is held.
  void Start(RigOptions options = {.lanes = 1}) {
    options.tiny_steps = options.direct = true;
    rig_ = std::make_unique<ServiceRig>(options);
    rig_->device().AfterOperating([this] { rig_->clock().Pass(1ms); });
    // With the pool warm, no job waits for an allocation, and all reach the scheduler in order.
    const std::vector<wire::NewMatrix> blocks(1000, {small_.view().spec()});
    Expected<std::vector<std::string>> ids;
    rig_->frontend().CreateMatrices({kCaller, ""}, blocks, {}, {}, ids.reply());
    for (const std::string& id : ids.Get()) rig_->frontend().Delete(kCaller, id);
    // On the device too, for one job. The clock would run on while its memory was allocated.
    rig_->Collect(Small(kNormal, "warm"), "warm");
    rig_->device().Hold();
  }

  // Reproducible jobs are never joined, so each of these needs a turn of its own.
  std::string Small(Priority priority = kNormal, const char* caller = kCaller) {
    return rig_->Submit(small_, small_, {.priority = priority, .reproducible = true}, caller);
  }

  std::string Submit(const Owner& owner, const ServiceRig::Source& a, bool joins = false) {
    IncomingJob call = ServiceRig::Call(a, small_, {.reproducible = !joins});
    call.owner = owner;
    return rig_->frontend().Submit(std::move(call)).id;
  }

  std::vector<std::string> Many(size_t count, const Owner& owner, bool join = false) {
    std::vector<std::string> ids(count);
    for (std::string& id : ids) id = Submit(owner, small_, join);
    return ids;
  }

  Owner NewSession() { return {kCaller, rig_->frontend().Attach({kCaller, ""}, 60s)}; }

  // Returns once the scheduler has seen all that came before, and has started what needs no
  // new device memory.
  void Settle() {
    for (int i = 0; i < 2; ++i) {
      rig_->Wait(rig_->Submit(small_, small_, {.timeout = 0s}, "idle"), "idle");
    }
  }

  // How many of `others` started before the last of `ids`.
  int64_t Ahead(const std::vector<std::string>& others, const std::vector<std::string>& ids,
                const char* caller = kCaller) {
    const Duration last = StartOf(ids.back(), caller);
    return std::ranges::count_if(others, [&](const std::string& id) { return StartOf(id) < last; });
  }

  JobState StateOf(const std::string& id) { return rig_->frontend().GetJob(kCaller, id).state; }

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
  const auto many = Many(300, {kCaller, ""});
  const auto few = Many(20, {"other", ""});
  Settle();
  rig_->device().Release();
  EXPECT_THAT(Ahead(many, few, "other"), AllOf(Ge(16), Le(24)));
}

TEST_F(SharingTest, SessionsShareAlikeAndThoseWithoutAClientCountAsOne) {
  Start();
  Occupy();
  std::vector<std::string> left;
  for (int i = 0; i < 10; ++i) {
    const Owner gone = NewSession();
    std::ranges::copy(Many(20, gone), std::back_inserter(left));
    rig_->frontend().Detach(gone);
  }
  const auto many = Many(80, NewSession());
  const Owner resumed = NewSession();
  const auto few = Many(20, resumed);
  rig_->frontend().Detach(resumed);
  rig_->frontend().Attach(resumed, 60s);
  Settle();
  rig_->device().Release();
  for (const auto& others : {left, many}) EXPECT_THAT(Ahead(others, few), AllOf(Ge(16), Le(24)));
}

TEST_F(SharingTest, AJobThatWasLeftUsesTheShareOfWhoeverWaitsForIt) {
  Start();
  Occupy();
  const auto poll = [&](const Owner& waiter, const std::string& id) {
    Expected<WaitResult> waited;
    rig_->frontend().WaitJob(waiter, id, 0s, false, {}, waited.reply());
    EXPECT_FALSE(waited.Get().status.ended());
  };
  const Owner gone = NewSession();
  const Owner patient = NewSession();
  const Owner impatient = NewSession();
  const auto many = Many(100, gone);
  const auto left = Many(4, gone);
  const std::string chained = Submit(gone, left[0]);
  poll(impatient, chained);
  poll(patient, chained);
  for (int i = 0; i < 40; ++i) {
    const Owner passing = NewSession();
    poll(passing, chained);
    rig_->frontend().Detach(passing);
  }
  Submit(patient, left[1]);
  rig_->frontend().GetMatrix(patient, left[2]);
  rig_->frontend().Detach(gone);
  rig_->frontend().Detach(impatient);
  poll(impatient, left[3]);
  Settle();
  rig_->device().Release();
  for (const std::string& id : {chained, left[1], left[2]}) EXPECT_LE(Ahead(many, {id}), 10);
  EXPECT_EQ(Ahead(many, {left[3]}), 100);
}

// The first caller leads the group but pays only a fourth of it, and so goes first again.
TEST_F(SharingTest, EachCallerPaysItsPartOfAGroup) {
  Start();
  Occupy();
  const Owner first{"a", ""};
  const Owner second{"b", ""};
  const auto joined = Many(1, first, true);
  const auto partners = Many(3, second, true);
  const auto next_of_first = Many(2, first);
  const auto next_of_second = Many(1, second);
  Settle();
  rig_->device().Release();
  EXPECT_EQ(StartOf(joined[0], "a"), StartOf(partners[2], "b"));
  EXPECT_LT(StartOf(next_of_first[0], "a"), StartOf(next_of_second[0], "b"));
  EXPECT_LT(StartOf(next_of_second[0], "b"), StartOf(next_of_first[1], "a"));
}

TEST_F(SharingTest, HigherPrioritiesGoFirstAndLowerOnesDoNotStarve) {
  Start();
  Occupy();
  const std::string low = Small(kLow);
  const auto normal = Many(100, {kCaller, ""});
  Settle();
  rig_->device().Release();
  EXPECT_THAT(Ahead(normal, {low}), AllOf(Ge(20), Le(30)));  // 80 ms of them.
}

TEST_F(SharingTest, AJobLendsItsPriorityToThoseThatItWaitsFor) {
  Start();
  Occupy();
  const std::string normal = Small();
  const std::string first = Small(kLow);
  const std::string second = rig_->Submit(first, small_, {.priority = kLow});
  rig_->Submit(second, small_, {.priority = kHigh});
  rig_->device().WaitUntilHolding(3 + 1);
  EXPECT_EQ(StateOf(first), JobState::kRunning);
  EXPECT_EQ(StateOf(normal), JobState::kQueued);
  rig_->device().Release();
}

TEST_F(SharingTest, ALentPriorityEndsWithTheJobThatLentIt) {
  Start();
  Small(kHigh, "first");  // It takes the urgent lane, and the next job the other.
  Small(kHigh, "first");
  const std::string first = Small(kLow);
  const std::string second = rig_->Submit(first, first, {.priority = kLow});
  rig_->Cancel(rig_->Submit(second, first, {.priority = kHigh}));
  const auto normal = Many(5, {kCaller, ""});
  Settle();
  rig_->device().Release();
  EXPECT_EQ(Ahead(normal, {first}), 5);
}

TEST_F(SharingTest, AJobLeavesTheUrgentLaneWhenItsLentPriorityEnds) {
  Start();
  rig_->Submit(large_, large_, {}, "first");
  rig_->device().WaitUntilHolding(16);
  const std::string slow = rig_->Submit(large_, large_);
  const std::string lender = rig_->Submit(slow, slow, {.priority = kHigh});
  rig_->device().WaitUntilHolding(32);
  rig_->Cancel(lender);
  rig_->device().Release();
  rig_->Wait(slow);
  EXPECT_EQ(rig_->device().urgent_operations(), 16);
  EXPECT_EQ(rig_->Collect(slow), large_ * large_);
}

// A reproducible job takes no smaller tiles, so it waits for the memory that the first one has.
TEST_F(SharingTest, SmallJobsPassOneThatWaitsForMemory) {
  Start({.lanes = 4, .device_bytes = 1 * kMiB});
  std::vector<std::string> warm(6);
  for (std::string& id : warm) id = rig_->Put(large_);
  for (const std::string& id : warm) rig_->frontend().Delete(kCaller, id);
  const std::string holder = rig_->Submit(large_, large_, {.reproducible = true}, "first");
  rig_->device().WaitUntilHolding(16);
  const std::string waiter = rig_->Submit(large_, large_, {.reproducible = true}, "early");
  const auto stream = Many(300, {kCaller, ""});
  Settle();
  rig_->device().WaitUntilHolding(16 + 1);
  EXPECT_EQ(StateOf(stream.front()), JobState::kRunning);
  rig_->device().Release();
  EXPECT_EQ(Ahead({stream[20]}, {waiter}, "early"), 1);
  EXPECT_EQ(rig_->Collect(holder, "first"), large_ * large_);
  EXPECT_EQ(rig_->Collect(waiter, "early"), large_ * large_);
}

// The long job has the only lane, and all the memory that it may.
TEST_F(SharingTest, ASmallUrgentJobOvertakesALongOneBetweenItsSteps) {
  Start({.lanes = 1, .device_bytes = 1 * kMiB});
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
