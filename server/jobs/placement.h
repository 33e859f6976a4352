// Fitting one job onto one device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "server/engine/place.h"
#include "server/engine/run.h"
#include "server/jobs/job.h"
#include "server/store/device_memory.h"

namespace gemm {

struct Placement {
  /// Matrices without a buffer lie in `block`. Call it once.
  std::function<Steps(std::byte* block, Envelope envelope)> steps{};
  bool splits = false;  ///< It multiplies planes.
  Ports ports{};
  std::unique_ptr<DeviceMemory::Grant> grant{};
  std::vector<BufferPtr> kept{};  ///< The outputs that go into a replica, and not to the host.
  int64_t bytes = 0;              ///< Of its scratch memory and all of its replicas.
};

/// If it has neither, started jobs hold too much.
struct PlacementAttempt {
  std::optional<Placement> placement{};
  DeviceMemory::Preparation first{};

  bool blocked() const { return !placement && first.empty(); }
};

struct Claim {
  bool urgent = false;                 ///< It may use the memory that is kept for urgent jobs.
  bool may_squeeze = false;            ///< It takes smaller tiles rather than wait for memory.
  std::optional<int64_t> allowance{};  ///< The most that the placement's bytes may be.
};

/// Bytes of the job's inputs that are on a device already.
struct ResidentBytes {
  int64_t only_there = 0;
  int64_t all = 0;
};
ResidentBytes FindResident(const JobRequest& job, const DeviceMemory& memory);

/// What jobs that pass one which waits for memory may hold together, without keeping it out.
int64_t PassingAllowance(const DeviceMemory& memory);

/// Plans the job and takes all of its device memory. It never has to wait for an idle device.
/// A matrix without a buffer counts as being on the device.
PlacementAttempt TryPlace(const JobRequest& job, const DeviceTraits& traits, DeviceMemory& memory,
                          const Claim& claim);

/// Whether an input, which may be absent, has to reach the host before a job can read it on this
/// device. `has_replica` says that the job would keep it in a replica here.
bool MustBeSavedFirst(const BufferPtr& input, bool has_replica, const DeviceMemory& memory);

}  // namespace gemm
