#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/eventually.h"
#include "tests/support/rig.h"

namespace gemm::test {
namespace {

// Whether a reproducible job goes to the second device while the first one is busy.
bool ReproducibleJobMoves(int64_t second_budget) {
  const auto devices = OpenDevices({.devices = 2});
  auto& first = dynamic_cast<TestDevice&>(*devices[0]);
  const auto& second = dynamic_cast<TestDevice&>(*devices[1]);
  Store store(devices, {.host_bytes = kGiB, .device_bytes = {kGiB, second_budget}});
  FakeClock clock;
  Scheduler scheduler(devices, store, clock, 10);
  const auto submit = [&] {
    const std::vector<BufferPtr> buffers =
        store.Reserve({"one", ""}, std::vector(2, BufferSpec{8}));
    for (const BufferPtr& buffer : buffers) buffer->Allocate();
    std::fill_n(buffers[0]->data(), 8, std::byte{0});
    buffers[0]->Settle();
    const SizedView scalar{{.rows = 1, .cols = 1}, 8};
    auto ended = std::make_shared<std::promise<JobOutcome>>();
    std::future<JobOutcome> outcome = ended->get_future();
    scheduler.Submit(scheduler.Admit("one"),
                     {.product = Canonicalize({.inputs = {scalar, scalar}}),
                      .inputs = {buffers[0], buffers[0], nullptr, nullptr, nullptr, nullptr},
                      .outputs = {buffers[1]},
                      .reproducible = true},
                     [ended](JobOutcome end) { ended->set_value(std::move(end)); });
    return outcome;
  };
  first.Hold();
  auto busy = submit();
  first.WaitUntilHolding(1);
  auto tested = submit();
  EXPECT_TRUE(Eventually([&] { return first.multiplies() + second.multiplies() == 2; }));
  first.Release();
  EXPECT_FALSE(busy.get().error);
  EXPECT_FALSE(tested.get().error);
  return second.multiplies() == 1;
}

TEST(Reproducible, AJobTakesOnlyDevicesThatCutItAsTheFirstDoes) {
  EXPECT_TRUE(ReproducibleJobMoves(kGiB));
  EXPECT_FALSE(ReproducibleJobMoves(kGiB / 2));
}

}  // namespace
}  // namespace gemm::test
