#pragma once

#include "server/jobs/placement.h"

namespace gemm {

/// As TryPlace. A routine cannot be cut into tiles, so it throws if the device is too small for it.
PlacementAttempt TryPlaceRoutine(const JobRequest& job, const DeviceTraits& traits,
                                 DeviceMemory& memory, const Claim& claim);

/// The most that one job may take of a device with this limit. The rest is for those that pass it
/// while it waits, and for blocks that are split.
constexpr int64_t MostForOneJob(int64_t limit) { return limit - (limit / 4); }

}  // namespace gemm
