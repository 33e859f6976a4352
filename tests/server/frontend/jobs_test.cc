// A job's life, from its submission to its expiry.
#include <array>
#include <atomic>
#include <thread>

#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using enum JobState;

class JobsTest : public testing::Test {
 protected:
  Random random_{1};
  const Ints small_ = Ints::Of(4, 4, random_);
  const Ints large_ = Ints::Of(120, 120, random_);
};

TEST_F(JobsTest, AJobIsQueuedThenRunsAndReportsItsPhases) {
  ServiceRig rig({.lanes = 1});
  rig.device().Hold();
  const std::string first = rig.Submit(small_, small_);
  rig.device().WaitUntilHolding(1);
  const std::string second = rig.Submit(large_, large_);
  EXPECT_EQ(rig.frontend().GetJob(kCaller, first).state, kRunning);
  EXPECT_EQ(rig.frontend().GetJob(kCaller, second).state, kQueued);

  Expected<WaitResult> brief;
  rig.frontend().WaitJob({kCaller, ""}, second, 3s, true, {}, brief.reply());
  rig.clock().Pass(3s);
  EXPECT_EQ(brief.Get().status.state, kQueued);
  rig.device().Release();
  const Timings timings = rig.Wait(second).timings;
  EXPECT_EQ(timings.queued, 3s);
  for (const Duration phase : {timings.uploading, timings.computing}) EXPECT_GT(phase, 0s);
  EXPECT_EQ(rig.Read(second), large_ * large_);
}

TEST_F(JobsTest, ADeadlineFiresOnTimeInTheQueueAndWhileRunning) {
  ServiceRig rig({.tiny_steps = true, .lanes = 1});
  rig.device().Hold();
  const std::string running = rig.Submit(large_, large_, {.timeout = 5s});
  rig.device().WaitUntilHolding(1);
  const std::string queued = rig.Submit(small_, small_, {.timeout = 100ms});
  const std::string chained = rig.Submit(queued, small_);
  rig.clock().Pass(99ms);
  rig.Cancel(rig.Submit(small_, small_));  // The scheduler has seen all that came before.
  EXPECT_EQ(rig.frontend().GetJob(kCaller, queued).state, kQueued);

  rig.clock().Pass(1ms);
  EXPECT_TRUE(IsError(rig.Wait(queued).error, ErrorCode::kDeadlineExceeded, {"100 ms"}));
  EXPECT_TRUE(IsError(rig.Wait(chained).error, ErrorCode::kDependencyFailed, {"A: ", "deadline"}));
  EXPECT_EQ(rig.frontend().GetJob(kCaller, running).state, kRunning);
  rig.clock().Pass(4900ms);
  EXPECT_TRUE(IsError(rig.Wait(running).error, ErrorCode::kDeadlineExceeded, {"5 s"}));
  rig.device().Release();
  EXPECT_TRUE(rig.Empties());
}

TEST_F(JobsTest, AJobFailsAsSoonAsEitherOperandHas) {
  ServiceRig rig;
  rig.device().Hold();
  const std::string slow = rig.Submit(small_, small_);
  const std::string doomed = rig.Submit(small_, small_);
  const std::array waiting = {rig.Submit(doomed, slow), rig.Submit(slow, doomed)};
  rig.Cancel(rig.Submit(small_, small_));
  rig.Cancel(doomed);
  for (const std::string& id : waiting) {
    EXPECT_TRUE(IsError(rig.Wait(id).error, ErrorCode::kDependencyFailed, {"cancelled"}));
  }
  rig.device().Release();
}

TEST_F(JobsTest, AWaitThatHasBegunGetsAResultThatIsDeletedMeanwhile) {
  ServiceRig rig;
  rig.device().Hold();
  const std::string id = rig.Submit(small_, small_);
  {
    Expected<WaitResult> waited;
    rig.frontend().WaitJob({kCaller, ""}, id, std::nullopt, true, {}, waited.reply());
    EXPECT_TRUE(rig.frontend().Delete(kCaller, id));
    rig.device().Release();
    const auto [status, data] = waited.Get();
    EXPECT_FALSE(status.has_result);
    EXPECT_EQ(Ints::Of(View({data->data(), small_.view().bytes().size()}, status.result)),
              small_ * small_);
  }
  EXPECT_TRUE(rig.Empties());
}

TEST_F(JobsTest, AThousandCancelsGiveOneFinalStateEach) {
  ServiceRig rig({.tiny_steps = true, .lanes = 1});
  const Ints square = Ints::Of(24, 24, random_);
  const Ints expected = square * square;
  std::atomic<int> told = 0;
  const auto cancel = [&](const std::string& id) {
    rig.frontend().WaitJob({kCaller, ""}, id, std::nullopt, false, {},
                           {[&](const WaitResult&) { ++told; }, [](const Error&) {}});
    const JobState state = rig.Cancel(id).state;
    EXPECT_EQ(rig.Cancel(id).state, state);
    EXPECT_EQ(rig.Wait(id).state, state);
    EXPECT_TRUE(state == kCancelled || (state == kSucceeded && rig.Collect(id) == expected));
    return state;
  };
  for (int round = 0; round < 250; ++round) {
    rig.device().Hold();
    const std::string running = rig.Submit(square, square);
    rig.device().WaitUntilHolding(1);
    EXPECT_EQ(cancel(rig.Submit(square, square)), kCancelled);
    EXPECT_EQ(cancel(running), kCancelled);
    rig.device().Release();

    const std::string racing = rig.Submit(square, square);
    std::this_thread::sleep_for(random_.Between(0, 300) * 1us);
    cancel(racing);
    const std::string finished = rig.Submit(square, square);
    rig.Wait(finished);
    EXPECT_EQ(cancel(finished), kSucceeded);
  }
  EXPECT_TRUE(rig.Empties());
  EXPECT_TRUE(Eventually([&] { return told == 1000; })) << told;
}

TEST_F(JobsTest, AnAbandonedCallCancelsItsJob) {
  ServiceRig rig({.tiny_steps = true, .direct = true});
  rig.device().Hold();
  std::stop_source call;  // NOLINT(misc-const-correctness): only old libstdc++ allows const.
  Expected<JobResult> result;
  rig.frontend().Run(ServiceRig::Call(large_, large_), call.get_token(), result.reply());
  rig.device().WaitUntilHolding(16);
  call.request_stop();
  EXPECT_ERROR(result.Get(), kCancelled);
  rig.device().Release();
  EXPECT_TRUE(rig.Empties());
  EXPECT_EQ(rig.device().operations(), 16);
}

TEST_F(JobsTest, AResultExpiresOnlyWhenItHasGoneUnused) {
  ServiceRig rig;
  const std::string id = rig.Submit(small_, small_);
  rig.Wait(id);
  rig.clock().Pass(59min);
  EXPECT_EQ(rig.Read(id), small_ * small_);
  rig.clock().Pass(59min);
  EXPECT_EQ(rig.frontend().GetJob(kCaller, id).state, kSucceeded);
  rig.clock().Pass(1min);
  EXPECT_ERROR(rig.Wait(id), kExpired, id, "--result-ttl");
  EXPECT_ERROR(rig.Submit(id, small_), kExpired, "A: ");
  EXPECT_TRUE(rig.Empties());
}

TEST_F(JobsTest, MemoryLevelsOffOverAHundredThousandJobsSomeNeverCollected) {
  constexpr int kRounds = 100;
  ServiceRig rig({.copying = false});
  std::vector<int64_t> pooled;
  std::string first;
  for (int round = 0; round < kRounds; ++round) {
    Random random(round % 2);
    std::vector<std::pair<std::string, Ints>> jobs;
    for (int i = 0; i < 1000; ++i) {
      const Ints a = Ints::Of(random.Between(1, 12), random.Between(1, 3), random);
      const Ints b = Ints::Of(a.cols, random.Between(1, 12), random);
      jobs.emplace_back(rig.Submit(a, b), a * b);
    }
    for (size_t i = 0; i < jobs.size(); ++i) {
      if (i % 10 == 0) {
        rig.Wait(jobs[i].first);
      } else {
        ASSERT_EQ(rig.Collect(jobs[i].first), jobs[i].second);
      }
    }
    if (round == 0) first = jobs[0].first;
    rig.clock().Pass(ServiceRig::kTimeToLive / 10);
    pooled.push_back(rig.frontend().Info().host_memory.pooled_bytes);
  }
  // At most the results that have yet to expire, and all the buffers of one round.
  EXPECT_LE(pooled.back(), (1000 + 3000) * Pool::BlockSize(int64_t{12} * 12 * 4));
  EXPECT_ERROR(rig.Wait(first), kExpired);
  rig.clock().Pass(ServiceRig::kTimeToLive);
  EXPECT_TRUE(rig.Empties());
  EXPECT_TRUE(rig.frontend().ListJobs(kCaller, {}).items.empty());
}

TEST_F(JobsTest, ThreadsThatRepeatARequestIdGetOneJob) {
  ServiceRig rig;
  const auto submit = [&](const Ints& a, const char* caller) {
    IncomingJob call = ServiceRig::Call(a, a, {}, caller);
    call.submission.request_id = "once";
    return rig.frontend().Submit(std::move(call)).id;
  };
  std::vector<std::future<std::string>> ids(8);
  for (auto& id : ids) id = std::async(std::launch::async, submit, small_, kCaller);
  const std::string id = submit(small_, kCaller);
  for (auto& same : ids) EXPECT_EQ(same.get(), id);
  EXPECT_EQ(rig.frontend().ListJobs(kCaller, {}).items.size(), 1);
  EXPECT_REFUSED(submit(large_, kCaller), id, "a different product");
  EXPECT_NE(submit(small_, "other"), id);
  EXPECT_ERROR(rig.Wait(id, "other"), kNotFound);
}

TEST_F(JobsTest, TheExcessOfTwoHundredLargeJobsIsRefusedBeforeItsBytesAreHeld) {
  ServiceRig rig({.host_bytes = 64 * kMiB});
  const Ints column = Ints::Of(2044, 1, random_);  // With its operands, a job takes about 8 MiB.
  const Ints row = Ints::Of(1, 1024, random_);
  rig.device().Hold();
  std::vector<std::string> accepted;
  for (int i = 0; i < 200; ++i) {
    const auto error = ErrorOf([&] { accepted.push_back(rig.Submit(column, row)); });
    ASSERT_TRUE(!error || IsError(error, ErrorCode::kOverloaded, {"--host-memory of 64 MiB"}));
    ASSERT_LE(rig.frontend().Info().host_memory.pooled_bytes, 64 * kMiB);
  }
  EXPECT_EQ(accepted.size(), 7);
  EXPECT_ERROR(rig.Submit(column, Ints::Of(1, 9000, random_)), kTooLarge, "--host-memory is 64");
  rig.device().Release();
  const Ints expected = column * row;
  for (const std::string& id : accepted) EXPECT_EQ(rig.Collect(id), expected);
  EXPECT_TRUE(rig.Empties());
}

TEST_F(JobsTest, AJobThatIsRefusedForTheirNumberHoldsNothingAndNamesNothing) {
  ServiceRig rig({.max_jobs = 1});
  rig.device().Hold();
  const std::string id = rig.Submit(small_, small_);
  const int64_t held = rig.frontend().Info().host_memory.used_bytes;
  EXPECT_ERROR(rig.Submit(large_, large_, {.outputs = {{.name = "d"}}}), kOverloaded, "--max-jobs");
  EXPECT_EQ(rig.frontend().Info().host_memory.used_bytes, held);
  EXPECT_ERROR(rig.Info("@d"), kNotFound);
  rig.device().Release();
  EXPECT_EQ(rig.Collect(id), small_ * small_);
}

}  // namespace
}  // namespace gemm::test
