#include "server/engine/run.h"

#include <gtest/gtest.h>

#include <deque>
#include <mutex>
#include <vector>

#include "server/device/cpu/cpu_device.h"
#include "tests/support/eventually.h"

namespace gemm::test {
namespace {

// Has each piece at once, and counts them.
class CountingPort final : public Port {
 public:
  static constexpr int64_t kSlotBytes = 16;

  CountingPort() { ring_->Open(memory_.data()); }

  Ring& ring() override { return *ring_; }
  void Fill(const Strided& /*view*/, Layout /*layout*/, Ring::Slot /*slot*/, Done done) override {
    ++filled;
    done(std::nullopt);
  }
  void Drain(const Strided& /*view*/, Layout /*layout*/, Ring::Slot /*slot*/, Done done) override {
    done(std::nullopt);
  }

  std::atomic<int> filled = 0;

 private:
  std::vector<std::byte> memory_{4 * kSlotBytes};
  const std::shared_ptr<Ring> ring_ = std::make_shared<Ring>(4 * kSlotBytes, kSlotBytes);
};

TEST(PausedRun, LeavesTheRingToOthersAndGoesOnLater) {
  constexpr int kPieces = 100;
  const auto port = std::make_shared<CountingPort>();
  std::vector<std::byte> target(kPieces * CountingPort::kSlotBytes);
  const Strided all =
      Strided::Packed(ElementType::kI8, {1, 1, std::ssize(target)}, Layout::kRowMajor);
  std::optional only = Step{.queue = kUploadQueue,
                            .operation = Upload{{target.data(), all}, {nullptr, all}},
                            .matrix = 0};
  std::mutex mutex;
  std::deque<std::function<void()>> events;
  const auto post = [&](std::function<void()> event) {
    const std::lock_guard lock(mutex);
    events.push_back(std::move(event));
  };
  const std::unique_ptr<Device> device = OpenCpuDevice(1);
  gemm::Run run([&] { return std::exchange(only, std::nullopt); }, {port}, 16, post, [] {});
  const auto serve_until = [&](const std::function<bool()>& done) {
    return Eventually([&] {
      std::unique_lock lock(mutex);
      const auto due = std::exchange(events, {});
      lock.unlock();
      for (const auto& event : due) event();
      run.Issue(device->lane(0));
      return done();
    });
  };

  run.SetPaused(true);
  ASSERT_TRUE(serve_until([&] { return !run.in_flight() && !run.starved(); }));
  EXPECT_LT(port->filled, kPieces);
  bool has_slot = false;
  port->ring().Take(Ring::kIn, [&](const Ring::Slot&) { has_slot = true; });
  EXPECT_TRUE(has_slot);

  run.SetPaused(false);
  ASSERT_TRUE(serve_until([&] { return run.over(); }));
  EXPECT_EQ(port->filled, kPieces);
}

}  // namespace
}  // namespace gemm::test
