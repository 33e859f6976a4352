#include "server/jobs/group_placement.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

namespace gemm {
namespace {

std::byte* ReplicaOf(const Buffer& buffer, const DeviceMemory& memory) {
  return buffer.reusable() ? memory.AddressOf(buffer) : nullptr;
}

}  // namespace

bool CanGather(const JobRequest& job, JoinAxis axis, const DeviceMemory& memory) {
  for (size_t input = 0; input < job.inputs.size(); ++input) {
    if (!IsOwnInput(job, axis, input)) continue;
    const Buffer& buffer = *job.inputs[input];
    if (!(buffer.on_host() && buffer.reachable()) && ReplicaOf(buffer, memory) == nullptr) {
      return false;
    }
  }
  return true;
}

GroupAttempt TryPlaceGroup(std::span<const JobRequest* const> members, JoinAxis axis,
                           const DeviceTraits& traits, DeviceMemory& memory, const Claim& claim) {
  const JoinedJob joined = Join(members, axis);
  // First, so that making room for the block cannot evict the shared matrix.
  PlacementAttempt attempt = TryPlace(joined.request, traits, memory, claim);
  if (!attempt.placement) return {std::move(attempt)};

  Envelope copies;
  std::vector<BufferPtr> replicated;
  for (const auto& [buffer, own, in_block] : joined.inputs) {
    std::byte* const replica = ReplicaOf(*buffer, memory);
    if (replica == nullptr && !buffer->reachable()) return {};  // It made way just now.
    if (replica != nullptr) replicated.push_back(buffer);
    copies.before.copies.push_back(
        {{nullptr, in_block}, {replica != nullptr ? replica : buffer->data(), own}});
  }
  for (const auto& [buffer, own, in_block] : joined.outputs) {
    copies.after.copies.push_back({{buffer->data(), own}, {nullptr, in_block}});
  }
  // Groups come in all sizes, and the pool would keep a block for each.
  const auto bytes = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(joined.block_bytes)));
  auto [grant, first] = memory.TryGrant(bytes, replicated, claim.urgent);
  if (first.growth) first.growth->KeepBeside(std::move(attempt.placement->grant));
  if (!grant) return {{.first = std::move(first)}};

  std::byte* const block = grant->scratch();
  for (TileCopy& copy : copies.before.copies) copy.to.base = block;
  for (TileCopy& copy : copies.after.copies) copy.from.base = block;
  return {std::move(attempt), {std::move(grant), std::move(copies)}};
}

}  // namespace gemm
