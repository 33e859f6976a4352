#include "server/jobs/routine_placement.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"

namespace gemm {
namespace {

// Which of a routine's buffers get replicas, and what it then takes.
struct RoutineNeeds {
  RoutineNeeds(const JobRequest& job, const DeviceMemory& memory, bool with_replicas) {
    buffers = job.inputs;
    buffers.insert(buffers.end(), job.outputs.begin(), job.outputs.end());
    for (const BufferPtr& buffer : buffers) {
      const bool has_replica = with_replicas && buffer && buffer->reusable() &&
                               buffer->size() > 0 &&
                               memory.PresenceOf(*buffer) != DeviceMemory::Presence::kFilling;
      places.push_back({buffer ? buffer->data() : nullptr, has_replica});
      if (!has_replica) continue;
      replicated.push_back(buffer);
      bytes += Pool::BlockSize(buffer->size());
    }
    scratch_bytes = ScratchBytes(*job.routine, places);
    bytes += Pool::BlockSize(scratch_bytes);
  }

  std::vector<BufferPtr> buffers;
  std::vector<RoutinePlace> places;
  std::vector<BufferPtr> replicated;
  int64_t scratch_bytes = 0;
  int64_t bytes = 0;
};

Placement PlaceRoutine(const JobRequest& job, RoutineNeeds needs,
                       std::unique_ptr<DeviceMemory::Grant> grant, const DeviceTraits& traits) {
  Placement placement{.bytes = needs.bytes};
  for (size_t i = 0, replica = 0; i < needs.buffers.size(); ++i) {
    const BufferPtr& buffer = needs.buffers[i];
    RoutinePlace& place = needs.places[i];
    if (place.has_replica) {
      place.replica = grant->replica(replica);
      if (i >= job.inputs.size()) {
        placement.kept.push_back(buffer);
      } else if (grant->must_fill(replica)) {
        place.bytes_to_fill = buffer->size();
      }
      ++replica;
    }
    const bool copied = buffer && (!place.has_replica || place.bytes_to_fill > 0);
    placement.ports.push_back(copied ? PortOf(buffer) : nullptr);
  }
  placement.steps = [steps = RoutineSteps(job.routine, needs.places, grant->scratch(),
                                          traits.most_step_bytes)](const auto&...) mutable {
    return std::move(steps);
  };
  placement.grant = std::move(grant);
  return placement;
}

}  // namespace

PlacementAttempt TryPlaceRoutine(const JobRequest& job, const DeviceTraits& traits,
                                 DeviceMemory& memory, const Claim& claim) {
  const int64_t most = MostForOneJob(memory.Limit(false));
  RoutineNeeds needs(job, memory, !traits.shares_host_memory);
  if (needs.bytes > most) needs = {job, memory, false};
  if (needs.bytes > most) {
    const bool ever = needs.bytes <= MostForOneJob(memory.ConfiguredLimit());
    Fail(ever ? ErrorCode::kOverloaded : ErrorCode::kTooLarge,
         Name(job.routine->problem.settings.routine), " needs ", FormatSize(needs.bytes),
         " on one device, but a job may have ", FormatSize(most),
         ever ? " while that is short of memory" : " of the daemon's --device-memory");
  }

  std::vector<BufferPtr> to_save;
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    const BufferPtr& buffer = job.inputs[i];
    if (MustBeSavedFirst(buffer, needs.places[i].has_replica, memory)) to_save.push_back(buffer);
  }
  if (!to_save.empty()) return {.first = {std::move(to_save)}};
  if (needs.bytes > claim.allowance.value_or(needs.bytes)) return {};
  auto [grant, first] = memory.TryGrant(needs.scratch_bytes, needs.replicated, claim.urgent);
  if (!grant) return {.first = std::move(first)};

  return {.placement = PlaceRoutine(job, std::move(needs), std::move(grant), traits)};
}

}  // namespace gemm
