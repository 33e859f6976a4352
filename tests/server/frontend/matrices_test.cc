// Stored matrices and chains: where their bytes are, and when they move.
#include "common/base/text.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

class MatricesTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) SKIP_WITHOUT_GPU();
  }
  static RigOptions On(RigOptions options) {
    options.cuda = GetParam();
    return options;
  }
  Ints Square(int64_t size = 64) { return Ints::Of(size, size, random_); }

  Random random_{2};
};

INSTANTIATE_TEST_SUITE_P(, MatricesTest, testing::Bool(),
                         [](const auto& one) { return one.param ? "Gpu" : "Cpu"; });

TEST_P(MatricesTest, AThreeLayerNetworkMovesOnlyItsInputAndItsLastOutput) {
  ServiceRig rig(On({}));
  const std::array weights = {Ints::Of(48, 64, random_), Square(), Ints::Of(64, 8, random_)};
  for (int i = 0; i < 3; ++i) rig.PutAs(Cat("w", i), weights.at(i));
  for (const bool warm : {false, true}) {
    const Ints x = Ints::Of(16, 48, random_);
    const int64_t uploaded = rig.device().uploaded_bytes();
    const int64_t downloaded = rig.device().downloaded_bytes();
    rig.device().Hold();
    const std::string last = rig.Submit(rig.Submit(rig.Submit(x, "@w0"), "@w1"), "@w2");
    rig.device().Release();
    const Ints y = rig.Read(last);
    EXPECT_EQ(y, x * weights[0] * weights[1] * weights[2]);
    const int64_t cold = weights[0].bytes() + weights[1].bytes() + weights[2].bytes();
    EXPECT_EQ(rig.device().uploaded_bytes() - uploaded, x.bytes() + (warm ? 0 : cold));
    EXPECT_EQ(rig.device().downloaded_bytes() - downloaded, y.bytes());
  }
}

TEST_P(MatricesTest, AFullDeviceMovesTheLeastRecentlyUsedToTheHostAndLosesNone) {
  ServiceRig rig(On({.device_bytes = 4 * kMiB}));
  std::vector<std::pair<std::string, Ints>> results;
  const auto add = [&] {  // A result of 1 MiB.
    const Ints column = Ints::Of(512, 1, random_);
    const Ints row = Ints::Of(1, 512, random_);
    results.emplace_back(rig.Submit(column, row), column * row);
    rig.Wait(results.back().first);
  };
  for (int i = 0; i < 3; ++i) add();
  EXPECT_EQ(rig.device().downloaded_bytes(), 0);
  const Ints vector = Ints::Of(512, 1, random_);
  EXPECT_EQ(rig.Collect(rig.Submit(results[0].first, vector)), results[0].second * vector);

  add();
  for (const size_t i : {0, 2, 3}) {
    EXPECT_THAT(rig.Info(results[i].first).devices, ElementsAre(0)) << i;
    EXPECT_FALSE(rig.Info(results[i].first).on_host) << i;
  }
  EXPECT_THAT(rig.Info(results[1].first).devices, IsEmpty());
  EXPECT_TRUE(rig.Info(results[1].first).on_host);

  for (int i = 0; i < 8; ++i) add();
  for (const auto& [id, expected] : results) {
    EXPECT_EQ(rig.Collect(rig.Submit(id, vector)), expected * vector);
    EXPECT_EQ(rig.Collect(id), expected);
  }
  EXPECT_TRUE(rig.Empties());
}

TEST_P(MatricesTest, AChainOfMatricesLargerThanTheDeviceRunsInTiles) {
  ServiceRig rig(On({.device_bytes = 128 * kKiB}));
  const Ints a = Square(250);
  const std::string stored = rig.Put(a);
  EXPECT_EQ(rig.Read(rig.Submit(rig.Submit(stored, stored), stored)), a * a * a);
  EXPECT_LE(rig.frontend().Info().devices[0].memory.pooled_bytes, 128 * kKiB);
}

TEST_P(MatricesTest, JobsGoToTheirOperandsOrElseToTheLeastLoadedDevice) {
  ServiceRig rig(On({.devices = 2}));
  const Ints a = Square();
  const Ints b = Square();
  rig.device(0).Hold();
  const std::string on_first = rig.Submit(a, a);
  rig.device(0).WaitUntilHolding(1);
  const std::string on_second = rig.Submit(b, b);
  rig.Wait(on_second);
  rig.device(0).Release();
  rig.Wait(on_first);
  EXPECT_THAT(rig.Info(on_first).devices, ElementsAre(0));
  EXPECT_THAT(rig.Info(on_second).devices, ElementsAre(1));

  const std::string follower = rig.Submit(on_second, a);
  rig.Wait(follower);
  EXPECT_THAT(rig.Info(follower).devices, ElementsAre(1));
  EXPECT_EQ(rig.device(0).downloaded_bytes() + rig.device(1).downloaded_bytes(), 0);

  // One of these has to cross, by way of the host.
  EXPECT_EQ(rig.Read(rig.Submit(on_first, follower)), a * a * b * b * a);
  EXPECT_EQ(rig.device(0).downloaded_bytes() + rig.device(1).downloaded_bytes(), 2 * a.bytes());
}

TEST_P(MatricesTest, JobsKeepTheVersionThatTheyWereGiven) {
  ServiceRig rig(On({.lanes = 1}));
  const Ints old = Square();
  const Ints fresh = Square();
  rig.PutAs("w", old);
  rig.device().Hold();
  const std::string running = rig.Submit("@w", "@w");
  const std::string queued = rig.Submit("@w", fresh);
  rig.PutAs("w", fresh);
  const std::string later = rig.Submit("@w", old);
  EXPECT_TRUE(rig.frontend().Delete(kCaller, "@w"));
  EXPECT_ERROR(rig.Submit("@w", old), kNotFound, "A: ", "'w'");
  rig.device().Release();
  EXPECT_EQ(rig.Collect(running), old * old);
  EXPECT_EQ(rig.Collect(queued), old * fresh);
  EXPECT_EQ(rig.Collect(later), fresh * old);
  EXPECT_TRUE(rig.Empties());
}

TEST_P(MatricesTest, AnOutputNameBindsAtOnceAndAFailureRestoresIt) {
  ServiceRig rig(On({}));
  const Ints x = Square();
  rig.PutAs("x", x);
  const auto step = [&] { return rig.Submit("@x", x, {.outputs = {{.name = "x"}}}); };
  rig.device().Hold();
  step();
  const std::string second = step();
  const std::string third = step();
  const std::string fourth = step();
  rig.Cancel(second);
  for (const std::string& id : {third, fourth}) {
    EXPECT_TRUE(IsError(rig.Wait(id).error, ErrorCode::kDependencyFailed, {"was cancelled"}));
  }
  rig.device().Release();
  EXPECT_EQ(rig.Read("@x"), x * x);
  rig.clock().Pass(10 * ServiceRig::kTimeToLive);
  EXPECT_EQ(rig.Read("@x"), x * x);
}

TEST_P(MatricesTest, AnEmptyResultThatFailsRestoresItsNameToo) {
  ServiceRig rig(On({}));
  const Ints x = Square();
  rig.PutAs("x", x);
  rig.Wait(rig.Submit(Ints{0, x.rows}, x, {.outputs = {{.name = "x"}}, .timeout = 0s}));
  EXPECT_EQ(rig.Read("@x"), x);
}

TEST_P(MatricesTest, ADroppedOutputOfARunningJobCannotSpoilTheNextResult) {
  for (const bool cancelled : {false, true}) {
    ServiceRig rig(On({.tiny_steps = true, .direct = true}));
    const Ints a = Square(100);
    const Ints b = Square(100);
    rig.device().Hold();
    const std::string dropped = rig.Submit(a, a);
    rig.device().WaitUntilHolding(16);
    EXPECT_TRUE(rig.frontend().Delete(kCaller, dropped));
    if (cancelled) rig.Cancel(dropped);
    const std::string next = rig.Submit(b, b);
    rig.device().WaitUntilHolding(32);  // Both are on the device.
    rig.device().Release();
    rig.Wait(dropped);
    EXPECT_EQ(rig.Collect(next), b * b);
    EXPECT_TRUE(rig.Empties());
  }
}

TEST_P(MatricesTest, ADeadSessionLosesItsMatricesAndUploadsButNotItsJobs) {
  ServiceRig rig(On({}));
  const Ints a = Square();
  const Owner owner{kCaller, rig.frontend().Attach({kCaller, ""}, 2s)};
  const std::string stored = rig.Put(a, owner);
  rig.frontend().Write(kCaller, rig.Create(a, "half", owner), 0, a.view().bytes().first(100));
  rig.device().Hold();
  IncomingJob call = ServiceRig::Call(stored, stored);
  call.owner = owner;
  const std::string job = rig.frontend().Submit(std::move(call)).id;

  rig.frontend().Detach(owner);
  rig.clock().Pass(1s);
  EXPECT_EQ(rig.Read(stored), a);
  rig.clock().Pass(1s);
  EXPECT_ERROR(rig.Read(stored), kNotFound, "its session ended");
  EXPECT_ERROR(rig.Read("@half"), kNotFound);
  rig.device().Release();
  EXPECT_EQ(rig.Collect(job), a * a);
  EXPECT_TRUE(rig.Empties());
}

}  // namespace
}  // namespace gemm::test
