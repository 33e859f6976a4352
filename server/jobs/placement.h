// Fitting one job onto one device.
#pragma once

#include <memory>
#include <optional>

#include "server/engine/plan.h"
#include "server/engine/tiling.h"
#include "server/jobs/job.h"
#include "server/store/device_memory.h"

namespace gemm {

struct Placement {
  Tiling tiling;
  Addresses addresses;
  std::unique_ptr<DeviceMemory::Grant> grant;
};

/// Bytes of the job's inputs that are on the device already.
int64_t ResidentBytes(const JobRequest& job, const DeviceMemory& memory);

/// Plans the job and takes all of its device memory, or returns nothing if running jobs hold too
/// much. On an idle device it succeeds or throws.
std::optional<Placement> TryPlace(const JobRequest& job, const DeviceTraits& traits,
                                  DeviceMemory& memory);

}  // namespace gemm
