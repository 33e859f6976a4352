#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "server/device/device.h"

namespace gemm::test {

/// The CPU's kernels, with the copies and the padding that a GPU needs.
DeviceTraits CopyingTraits();

/// The same, with steps so small that small products become pipelines.
DeviceTraits WithTinySteps(DeviceTraits traits);

/// Wraps a device, to change its traits, count its work, hold it up and make it fail.
class TestDevice final : public Device {
 public:
  TestDevice(std::unique_ptr<Device> inner, const DeviceTraits& traits);
  ~TestDevice() override;

  /// After `count` more of them, one operation fails; or all allocations do.
  void FailOperationAfter(int64_t count) { failing_operation_ = operations_ + count; }
  void FailAllocationsAfter(int64_t count) { failing_allocation_ = allocations_ + count; }
  /// From now on, an operation that fails says so as it is queued.
  void FailAtLaunch() { fails_at_launch_ = true; }
  /// From now on every operation fails, as after a sticky error.
  void Break() { broken_ = true; }
  /// Allocations on the device fail beyond this much, as if another process had the rest.
  void LimitMemory(int64_t bytes) { device_room_ = bytes; }
  /// From now on Pin throws, as under WSL2.
  void FailPinning() { pinning_fails_ = true; }
  void StopFailing() { failing_operation_ = failing_allocation_ = kNever; }

  /// Calls `hook` before each allocation. Set it before any can happen.
  void BeforeAllocating(std::function<void()> hook) { before_allocating_ = std::move(hook); }

  /// The same, for each time that memory is freed.
  void BeforeFreeing(std::function<void()> hook) { before_freeing_ = std::move(hook); }

  /// Calls `hook` just before each completion is delivered. Set it before any can happen.
  void AfterOperating(std::function<void()> hook) { after_operating_ = std::move(hook); }

  /// Lets `hook` change each operation before it is queued, so that the device answers wrongly.
  /// Lanes may call it at once.
  void Tamper(std::function<void(Operation&)> hook) { tamper_ = std::move(hook); }

  /// Keeps completions back until Release.
  void Hold();
  void WaitUntilHolding(size_t count);
  void Release();

  int64_t operations() const { return operations_; }
  int64_t multiplies() const { return multiplies_; }
  int64_t urgent_operations() const { return urgent_operations_; }
  int64_t allocations() const { return allocations_; }  ///< On the device and on the host.
  int64_t uploaded_bytes() const { return uploaded_bytes_; }
  int64_t downloaded_bytes() const { return downloaded_bytes_; }

  /// Whether `address` is in memory from one of the allocators, or that has been pinned.
  bool CanReach(const std::byte* address);

  std::string name() const override { return inner_->name(); }
  const DeviceTraits& traits() const override { return traits_; }
  int lane_count() const override { return inner_->lane_count(); }
  Lane& lane(int index) override { return *lanes_.at(index); }
  Lane& urgent_lane() override { return *lanes_.back(); }
  Allocator& device_allocator() override { return *device_allocator_; }
  Allocator& host_allocator() override { return *host_allocator_; }
  void Pin(std::span<std::byte> memory) override;
  void Unpin(std::span<std::byte> memory) noexcept override;
  int64_t WorkspaceBytes(const RoutineProblem& problem) override {
    return inner_->WorkspaceBytes(problem);
  }
  std::optional<Error> Fault() override;
  int64_t DefaultBudget() override { return inner_->DefaultBudget(); }

 private:
  class WrappedLane;
  class WrappedAllocator;
  static constexpr int64_t kNever = INT64_MAX;

  void Deliver(std::function<void()> completion);
  void AddReachable(std::span<std::byte> memory);
  void RemoveReachable(const std::byte* memory);

  const DeviceTraits traits_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::unique_ptr<Allocator> device_allocator_;
  std::unique_ptr<Allocator> host_allocator_;
  std::function<void()> before_allocating_ = [] {};
  std::function<void()> before_freeing_ = [] {};
  std::function<void()> after_operating_ = [] {};
  std::function<void(Operation&)> tamper_ = [](Operation&) {};
  std::atomic<int64_t> operations_ = 0;
  std::atomic<int64_t> multiplies_ = 0;
  std::atomic<int64_t> urgent_operations_ = 0;
  std::atomic<int64_t> allocations_ = 0;
  std::atomic<int64_t> uploaded_bytes_ = 0;
  std::atomic<int64_t> downloaded_bytes_ = 0;
  std::atomic<int64_t> failing_operation_ = kNever;
  std::atomic<int64_t> failing_allocation_ = kNever;
  std::atomic<bool> fails_at_launch_ = false;
  std::atomic<bool> broken_ = false;
  std::atomic<bool> pinning_fails_ = false;
  std::atomic<int64_t> device_room_ = kNever;
  std::atomic<int64_t> host_room_ = kNever;
  std::mutex reachable_mutex_;                              // Guards reachable_.
  std::map<const std::byte*, const std::byte*> reachable_;  // Where each range begins and ends.
  std::mutex mutex_;                                        // Guards holding_ and held_.
  std::condition_variable changed_;
  bool holding_ = false;
  std::vector<std::function<void()>> held_;
  std::unique_ptr<Device> inner_;  // Last, so that its threads end first.
};

}  // namespace gemm::test
