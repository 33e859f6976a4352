// What a daemon that is stopping waits for, and what a device's troubles do to it.
#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class LifecycleTest : public testing::Test {
 protected:
  void WaitWithResult(const std::string& id) {
    Expected<WaitResult> waited;
    frontend_.WaitJob(owner_, id, std::nullopt, true, {}, waited.reply());
    ASSERT_NE(waited.Get().data, nullptr);
  }
  bool BecomesIdle() {
    return Eventually([&] { return lifecycle_.idle(); });
  }

  ServiceRig rig_{{.lanes = 1, .device_bytes = 8 * kMiB}};
  Frontend& frontend_ = rig_.frontend();
  Lifecycle& lifecycle_ = frontend_.lifecycle();
  const Owner owner_{kCaller, ""};
  Random random_{9};
  const Ints small_ = Ints::Of(4, 4, random_);
};

TEST_F(LifecycleTest, StoppingRefusesNewWorkButKnowsARepeat) {
  IncomingJob call = ServiceRig::Call(small_, small_);
  call.submission.request_id = "once";
  const std::string id = frontend_.Submit(call).id;
  lifecycle_.Stop();
  EXPECT_ERROR(rig_.Submit(small_, small_), kUnavailable, "stopping");
  EXPECT_ERROR(rig_.Put(small_), kUnavailable, "stopping");
  EXPECT_EQ(frontend_.Submit(call).id, id);
  EXPECT_EQ(rig_.Read(id), small_ * small_);
}

TEST_F(LifecycleTest, AResultIsWaitedForUntilItIsFetchedDeletedOrExpired) {
  rig_.PutAs("w", small_);
  EXPECT_TRUE(lifecycle_.idle());
  const std::vector<std::function<void(const std::string&)>> endings = {
      [&](const std::string& id) { WaitWithResult(id); },
      [&](const std::string& id) { frontend_.Delete(kCaller, id); },
      [&](const std::string&) { rig_.clock().Pass(2 * ServiceRig::kTimeToLive); }};
  for (const auto& end : endings) {
    const std::string id = rig_.Submit(small_, "@w", {.outputs = {{.name = "d"}}});
    rig_.Wait(id);
    EXPECT_FALSE(lifecycle_.idle());
    end(id);
    EXPECT_TRUE(BecomesIdle());
  }
}

TEST_F(LifecycleTest, AFailureIsWaitedForUntilItHasBeenTold) {
  const std::string id = rig_.Submit(small_, small_, {.timeout = 0s});
  ASSERT_TRUE(Eventually([&] { return frontend_.GetJob(kCaller, id).ended(); }));
  EXPECT_FALSE(lifecycle_.idle());
  rig_.Wait(id);
  EXPECT_TRUE(BecomesIdle());
}

TEST_F(LifecycleTest, AnUploadGoesOnToItsProductAndItsResult) {
  const ViewSpec view = small_.view().spec();
  Expected<std::vector<std::string>> created;
  frontend_.CreateMatrices(owner_, {{view, true}, {view, true}}, {}, {}, created.reply());
  const std::vector<std::string> ids = created.Get();
  lifecycle_.Stop();
  frontend_.Write(kCaller, ids[0], 0, small_.view().bytes());
  EXPECT_FALSE(lifecycle_.idle());
  Expected<JobResult> result;
  frontend_.Run(ServiceRig::Call(ids[0], ids[0], {.outputs = {{.matrix_id = ids[1]}}}), {},
                result.reply());
  result.Get();
  EXPECT_FALSE(lifecycle_.idle());
  EXPECT_EQ(rig_.Collect(ids[1]), small_ * small_);
  EXPECT_TRUE(BecomesIdle());
}

TEST_F(LifecycleTest, ABrokenDeviceFailsRunningQueuedAndWaitingJobsWithItsCause) {
  rig_.device().Hold();
  const Ints tall = Ints::Of(5, 4, random_);
  std::vector<std::string> jobs = {rig_.Submit(small_, small_), rig_.Submit(tall, small_)};
  jobs.push_back(rig_.Submit(jobs.back(), small_));
  rig_.device().WaitUntilHolding(1);
  frontend_.CheckDevices();
  EXPECT_FALSE(lifecycle_.stopping());

  rig_.device().Break();
  frontend_.CheckDevices();
  for (const std::string& id : jobs) {
    EXPECT_TRUE(IsError(rig_.Wait(id).error, ErrorCode::kDeviceFailure, {"injected fault"}));
  }
  EXPECT_ERROR(rig_.Submit(small_, small_), kUnavailable, "stopping, because injected fault");
  EXPECT_THAT(frontend_.ScrapeMetrics(), HasSubstr("\ngemmd_ready 0\n"));
  rig_.device().Release();
  EXPECT_TRUE(rig_.Empties());
}

TEST_F(LifecycleTest, WhenAnotherProcessTakesMemoryJobsEvictAndTile) {
  rig_.device().LimitMemory(kMiB);
  std::vector<Ints> stored;
  for (int i = 0; i < 12; ++i) {
    rig_.PutAs(Cat("m", i), stored.emplace_back(Ints::Of(12'000, 4, random_)));
    EXPECT_EQ(rig_.Collect(rig_.Submit(Cat("@m", i), small_)), stored.back() * small_);
  }
  const Ints large = Ints::Of(200'000, 4, random_);
  EXPECT_EQ(rig_.Collect(rig_.Submit(large, small_)), large * small_);
  EXPECT_EQ(rig_.Read("@m0"), stored.front());
  const std::string metrics = frontend_.ScrapeMetrics();
  for (const char* name : {"gemmd_evictions_total", "gemmd_out_of_memory_total"}) {
    EXPECT_THAT(metrics, testing::ContainsRegex(Cat(name, R"(\{pool="device0"\} [1-9])")));
  }

  // The whole budget is used again once the memory is back.
  rig_.device().LimitMemory(kGiB);
  rig_.PutAs("large", large);
  rig_.clock().Pass(DeviceMemory::kShortageTime);
  rig_.Collect(rig_.Submit("@large", small_));
  EXPECT_EQ(rig_.Info("@large").devices, std::vector{0});
}

TEST_F(LifecycleTest, AJobThatCannotDoWithTheMemoryFailsAlone) {
  rig_.device().LimitMemory(256 * kKiB);
  const Ints large = Ints::Of(200'000, 4, random_);
  const std::string rigid = rig_.Submit(large, small_, {.reproducible = true});
  const std::string next = rig_.Submit(small_, small_);
  EXPECT_TRUE(IsError(rig_.Wait(rigid).error, ErrorCode::kOverloaded, {"run out of memory"}));
  EXPECT_EQ(rig_.Collect(next), small_ * small_);
  frontend_.CheckDevices();
  EXPECT_FALSE(lifecycle_.stopping());
  EXPECT_TRUE(rig_.Empties());
}

}  // namespace
}  // namespace gemm::test
