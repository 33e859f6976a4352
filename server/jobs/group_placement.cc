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
  return std::ranges::all_of(kInputs, [&](Input input) {
    const BufferPtr& buffer = job.inputs[input];
    return !buffer || input == SharedInput(axis) || (buffer->on_host() && buffer->reachable()) ||
           ReplicaOf(*buffer, memory) != nullptr;
  });
}

GroupAttempt TryPlaceGroup(std::span<const JobRequest* const> members, JoinAxis axis,
                           const DeviceTraits& traits, DeviceMemory& memory, const Claim& claim) {
  const JoinedProduct joined = Join(members, axis);
  const std::optional<Input> shared = SharedInput(axis);
  JobRequest request{.product = joined.product,
                     .may_split = std::ranges::all_of(members, &JobRequest::may_split)};
  if (shared) request.inputs[*shared] = members.front()->inputs[*shared];
  // First, so that making room for the block cannot evict the shared matrix.
  PlacementAttempt attempt = TryPlace(request, traits, memory, claim);
  if (!attempt.placement) return {std::move(attempt)};

  Envelope copies;
  std::vector<BufferPtr> replicated;
  for (size_t i = 0; i < members.size(); ++i) {
    const JobRequest& member = *members[i];
    const JoinedProduct::Part& part = joined.parts[i];
    for (const Input input : kInputs) {
      if (!part.inputs[input]) continue;
      const BufferPtr& buffer = member.inputs[input];
      std::byte* const replica = ReplicaOf(*buffer, memory);
      if (replica == nullptr && !buffer->reachable()) return {};  // It made way just now.
      if (replica != nullptr) replicated.push_back(buffer);
      copies.before.copies.push_back(
          {{nullptr, *part.inputs[input]},
           {replica != nullptr ? replica : buffer->data(), *member.product.inputs[input]}});
    }
    copies.after.copies.push_back({{member.result()->data(), member.product.d}, {nullptr, part.d}});
  }
  // Groups come in all sizes, and the pool would keep a block for each.
  const auto bytes = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(joined.block_bytes)));
  auto [grant, first] = memory.TryGrant(bytes, replicated, claim.urgent);
  if (first.growth) first.growth->KeepBeside(std::move(attempt.placement->grant));
  if (!grant) return {{.first = std::move(first)}};

  std::byte* const block = grant->scratch();
  for (TileCopy& copy : copies.before.copies) copy.to.base = block;
  for (TileCopy& copy : copies.after.copies) copy.from.base = block;
  Addresses& addresses = attempt.placement->addresses;
  addresses.output = block;
  for (const Input input : kInputs) {
    if (joined.parts.front().inputs[input]) addresses.inputs[input].device = block;
  }
  return {std::move(attempt), {std::move(grant), std::move(copies)}};
}

}  // namespace gemm
