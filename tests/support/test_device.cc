#include "tests/support/test_device.h"

#include <utility>

#include "server/device/cpu/cpu_device.h"

namespace gemm::test {

DeviceTraits CopyingTraits() {
  DeviceTraits traits = CpuTraits();
  traits.shares_host_memory = false;
  traits.steps_in_flight = DeviceTraits().steps_in_flight;
  for (const ElementType type : kElementTypes) {
    Kernel& kernel = traits.kernel(type);
    if (SizeOf(type) < 4) kernel.multiple = 16 / SizeOf(type);
    kernel.k_contiguous = SizeOf(type) == 1;
  }
  traits.kernel(ElementType::kF16).narrow_type = ElementType::kF16;
  traits.kernel(ElementType::kF8E4M3).takes_scales = true;
  return traits;
}

DeviceTraits WithTinySteps(DeviceTraits traits) {
  traits.least_step_bytes = 2 * kKiB;
  traits.most_step_bytes = 16 * kKiB;
  traits.least_panel = 16;
  traits.max_batch = 3;
  return traits;
}

class TestDevice::WrappedLane final : public Lane {
 public:
  WrappedLane(TestDevice& device, Lane& inner) : device_(device), inner_(inner) {}

  Ticket Enqueue(Queue queue, const Operation& given, std::span<const Ticket> after,
                 std::function<void(Completion)> done) override {
    Operation operation = given;
    device_.tamper_(operation);
    if (const auto* upload = std::get_if<Upload>(&operation)) {
      device_.uploaded_bytes_ += upload->to.view.shape.elements() * SizeOf(upload->to.view.type);
    }
    if (const auto* download = std::get_if<Download>(&operation)) {
      const Strided& view = download->to.view;
      device_.downloaded_bytes_ += view.shape.elements() * SizeOf(view.type);
    }
    if (const auto* gather = std::get_if<Gather>(&operation)) {
      for (const TileCopy& copy : gather->copies) device_.uploaded_bytes_ += copy.bytes();
    }
    if (const auto* scatter = std::get_if<Scatter>(&operation)) {
      for (const TileCopy& copy : scatter->copies) device_.downloaded_bytes_ += copy.bytes();
    }
    if (std::holds_alternative<Multiply>(operation)) ++device_.multiplies_;
    if (this == &device_.urgent_lane()) ++device_.urgent_operations_;
    const bool fails = device_.operations_++ == device_.failing_operation_ || device_.broken_;
    // `done` is moved, since a copy of it would keep its slot of a ring.
    Ticket ticket =
        inner_.Enqueue(queue, operation, after,
                       [&device = device_, fails, done = std::move(done)](Completion end) mutable {
                         if (fails) end.error = Error(ErrorCode::kDeviceFailure, "injected fault");
                         device.Deliver([&device, done = std::move(done), end] {
                           device.after_operating_();
                           done(end);
                         });
                       });
    ticket.refused = ticket.refused || (fails && device_.fails_at_launch_);
    return ticket;
  }

 private:
  TestDevice& device_;
  Lane& inner_;
};

class TestDevice::WrappedAllocator final : public Allocator {
 public:
  WrappedAllocator(TestDevice& device, Allocator& inner, const std::atomic<int64_t>& room)
      : device_(device), inner_(inner), room_(room) {}

  std::byte* Allocate(int64_t bytes) override {
    device_.before_allocating_();
    if (device_.allocations_++ >= device_.failing_allocation_ || taken_ + bytes > room_) {
      throw Error(ErrorCode::kOverloaded, "injected fault");
    }
    taken_ += bytes;
    std::byte* const memory = inner_.Allocate(bytes);
    device_.AddReachable({memory, static_cast<size_t>(bytes)});
    return memory;
  }
  void Free(std::byte* memory, int64_t bytes) noexcept override {
    device_.before_freeing_();
    device_.RemoveReachable(memory);
    taken_ -= bytes;
    inner_.Free(memory, bytes);
  }

 private:
  TestDevice& device_;
  Allocator& inner_;
  const std::atomic<int64_t>& room_;
  std::atomic<int64_t> taken_ = 0;
};

TestDevice::TestDevice(std::unique_ptr<Device> inner, const DeviceTraits& traits)
    : traits_(traits),
      device_allocator_(
          std::make_unique<WrappedAllocator>(*this, inner->device_allocator(), device_room_)),
      host_allocator_(
          std::make_unique<WrappedAllocator>(*this, inner->host_allocator(), host_room_)),
      inner_(std::move(inner)) {
  for (int i = 0; i < inner_->lane_count(); ++i) {
    lanes_.push_back(std::make_unique<WrappedLane>(*this, inner_->lane(i)));
  }
  lanes_.push_back(std::make_unique<WrappedLane>(*this, inner_->urgent_lane()));
}

TestDevice::~TestDevice() = default;

std::optional<Error> TestDevice::Fault() {
  return broken_ ? Error(ErrorCode::kDeviceFailure, "injected fault") : inner_->Fault();
}

void TestDevice::Pin(std::span<std::byte> memory) {
  if (pinning_fails_) throw Error(ErrorCode::kDeviceFailure, "injected fault");
  inner_->Pin(memory);
  AddReachable(memory);
}

void TestDevice::Unpin(std::span<std::byte> memory) noexcept {
  RemoveReachable(memory.data());
  inner_->Unpin(memory);
}

bool TestDevice::CanReach(const std::byte* address) {
  const std::lock_guard lock(reachable_mutex_);
  const auto next = reachable_.upper_bound(address);
  return next != reachable_.begin() && address < std::prev(next)->second;
}

void TestDevice::AddReachable(std::span<std::byte> memory) {
  const std::lock_guard lock(reachable_mutex_);
  reachable_[memory.data()] = memory.data() + memory.size();
}

void TestDevice::RemoveReachable(const std::byte* memory) {
  const std::lock_guard lock(reachable_mutex_);
  reachable_.erase(memory);
}

void TestDevice::Hold() {
  const std::lock_guard lock(mutex_);
  holding_ = true;
}

void TestDevice::WaitUntilHolding(size_t count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return held_.size() >= count; });
}

void TestDevice::Release() {
  const std::lock_guard lock(mutex_);
  holding_ = false;
  for (const auto& completion : std::exchange(held_, {})) completion();
}

void TestDevice::Deliver(std::function<void()> completion) {
  const std::lock_guard lock(mutex_);
  if (holding_) {
    held_.push_back(std::move(completion));
    changed_.notify_all();
  } else {
    completion();
  }
}

}  // namespace gemm::test
