// Fitting a group of joined jobs onto one device.
#pragma once

#include <memory>
#include <span>

#include "server/jobs/join.h"
#include "server/jobs/placement.h"

namespace gemm {

/// What a group needs besides the placement of its product.
struct GroupBlock {
  /// The block that holds the members' own matrices, and the replicas that they are gathered from.
  std::unique_ptr<DeviceMemory::Grant> grant{};
  Envelope copies{};  ///< The results go to the host.
};

struct GroupAttempt {
  PlacementAttempt product{};
  GroupBlock block{};  ///< If the product has a placement.
};

/// Whether each of the job's own inputs is on this device or where that can reach it.
bool CanGather(const JobRequest& job, JoinAxis axis, const DeviceMemory& memory);

/// As TryPlace, for jobs that can be joined and gathered: it takes all of their memory or none. The
/// claim has no allowance.
GroupAttempt TryPlaceGroup(std::span<const JobRequest* const> members, JoinAxis axis,
                           const DeviceTraits& traits, DeviceMemory& memory, const Claim& claim);

}  // namespace gemm
