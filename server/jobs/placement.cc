#include "server/jobs/placement.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace gemm {

int64_t ResidentBytes(const JobRequest& job, const DeviceMemory& memory) {
  int64_t bytes = 0;
  for (const BufferPtr& buffer : job.inputs) {
    if (buffer && memory.PresenceOf(*buffer) != DeviceMemory::Presence::kAbsent) {
      bytes += buffer->size();
    }
  }
  return bytes;
}

std::optional<Placement> TryPlace(const JobRequest& job, const DeviceTraits& traits,
                                  DeviceMemory& memory) {
  // Reusable inputs get replicas, as long as a quarter of the budget is left for tiles. Other
  // inputs, and those that another job is uploading just now, stream through the tiles.
  const int64_t limit = memory.info().limit_bytes;
  int64_t left = limit;
  Residency residency{.output = traits.shares_host_memory};
  std::vector<Input> replicated;
  std::vector<BufferPtr> buffers;
  for (const Input input : kInputs) {
    const BufferPtr& buffer = job.inputs[input];
    residency.inputs[input] = traits.shares_host_memory;
    if (traits.shares_host_memory || !buffer || !buffer->reusable()) continue;
    const bool repeated = std::ranges::find(buffers, buffer) != buffers.end();
    const int64_t cost = repeated ? 0 : Pool::BlockSize(buffer->size());
    if (left - cost < std::max(limit / 4, kLeastDeviceBudget) ||
        memory.PresenceOf(*buffer) == DeviceMemory::Presence::kFilling) {
      continue;
    }
    left -= cost;
    residency.inputs[input] = true;
    replicated.push_back(input);
    buffers.push_back(buffer);
  }

  const Tiling tiling = ChooseTiling(job.product, traits, residency, Pool::LargestWithin(left));
  std::unique_ptr<DeviceMemory::Grant> grant = memory.TryGrant(tiling.scratch_bytes, buffers);
  if (!grant) return std::nullopt;

  Addresses addresses{.output = job.output->data(), .scratch = grant->scratch()};
  for (const Input input : kInputs) {
    if (job.inputs[input]) addresses.inputs[input].host = job.inputs[input]->data();
  }
  for (size_t i = 0; i < replicated.size(); ++i) {
    Addresses::Source& source = addresses.inputs[replicated[i]];
    source.device = grant->replica(i);
    source.bytes_to_fill = grant->must_fill(i) ? buffers[i]->size() : 0;
  }
  return Placement{tiling, addresses, std::move(grant)};
}

}  // namespace gemm
