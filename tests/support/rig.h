#pragma once

#include <future>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "server/device/cuda/gpu_info.h"
#include "server/jobs/scheduler.h"
#include "server/store/store.h"
#include "tests/support/fake_clock.h"
#include "tests/support/test_device.h"
#include "tests/support/test_product.h"

namespace gemm::test {

inline constexpr const char* kAdmin = "root";

struct RigOptions {
  bool cuda = false;
  std::optional<GpuInfo> gpu{};  ///< What the GPU is taken for, if not for what it is.
  bool copying = true;           ///< For the CPU.
  bool tiny_steps = false;       ///< Also, all but the least buffers go through a tiny ring.
  bool direct = false;           ///< Leaves out that ring, so that each step is one operation.
  bool splits = false;           ///< Every product that can goes by way of planes.
  int devices = 1;
  int lanes = 2;
  int64_t device_bytes = 1 * kGiB;
  int64_t host_bytes = 16 * kGiB;
  int64_t max_jobs = 1000;
  int64_t max_ids = StoreOptions::kMostIds;
  int64_t caller_bytes = INT64_MAX;
  bool several_callers = false;
  int64_t shared_bytes = 0;
  std::optional<RingSize> ring_size{};
};

std::vector<std::unique_ptr<Device>> OpenDevices(const RigOptions& options);
StoreOptions BudgetsOf(const RigOptions& options);

/// The scheduler and all below it, in this process.
class Rig {
 public:
  explicit Rig(const RigOptions& options = {});

  TestDevice& device(size_t index = 0) { return dynamic_cast<TestDevice&>(*devices_.at(index)); }
  FakeClock& clock() { return clock_; }
  Store& store() { return store_; }
  Scheduler& scheduler() { return scheduler_; }

  /// Pending buffers under one reservation, with their memory.
  std::vector<BufferPtr> NewBuffers(const BufferSpec& spec, size_t count = 1);

  /// A pending buffer with the bytes of `matrix`, padding and all.
  BufferPtr NewBuffer(const TestMatrix& matrix, bool reusable = false);

  /// A job whose inputs are ready, and whose output starts as `product.out` is. If A is stored, the
  /// output may stay on the device.
  JobRequest Prepare(const TestProduct& product);
  std::future<JobOutcome> Submit(JobRequest request);

  /// The scheduler sees all of them before it starts any.
  std::vector<std::future<JobOutcome>> SubmitTogether(std::vector<JobRequest> requests);

  /// Runs the job and copies its output into `out`. Throws the job's error.
  JobOutcome Run(JobRequest request, TestMatrix& out);
  JobOutcome Run(JobRequest request, TestProduct& product) {
    return Run(std::move(request), product.out);
  }
  JobOutcome Run(TestProduct& product) { return Run(Prepare(product), product); }

  /// Bytes that jobs and buffers hold, on the host and all devices.
  int64_t BytesInUse();

 private:
  std::vector<std::unique_ptr<Device>> devices_;
  Store store_;
  FakeClock clock_;
  Scheduler scheduler_;
};

/// TryGrant, with the pool grown on this thread if it has to be.
DeviceMemory::Attempt GrowAndGrant(DeviceMemory& memory, int64_t scratch_bytes,
                                   std::span<const BufferPtr> buffers, bool urgent,
                                   std::span<const DeviceMemory::BufferForm> forms = {});

void CopyOut(const Buffer& buffer, TestMatrix& matrix);

}  // namespace gemm::test
