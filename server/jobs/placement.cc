#include "server/jobs/placement.h"

#include <algorithm>
#include <utility>

namespace gemm {
namespace {

using Presence = DeviceMemory::Presence;

// Which buffers get replicas. They leave a quarter of the room for tiles.
class Replicas {
 public:
  // If `room` is what other jobs leave, the replicas that they hold are paid for.
  Replicas(const DeviceMemory& memory, int64_t room, bool left_by_others)
      : memory_(memory),
        left_(room),
        least_left_(std::max(room / 4, kLeastDeviceBudget)),
        left_by_others_(left_by_others) {}

  // Its index among buffers(). One that another job is uploading just now gets none.
  std::optional<size_t> TryAdd(const BufferPtr& buffer) {
    const Presence presence = memory_.PresenceOf(*buffer);
    if (!buffer->reusable() || presence == Presence::kFilling) return std::nullopt;
    const bool paid = std::ranges::count(buffers_, buffer) > 0 ||
                      (left_by_others_ && presence == Presence::kInUse);
    const int64_t cost = paid ? 0 : Pool::BlockSize(buffer->size());
    if (left_ - cost < least_left_) return std::nullopt;
    left_ -= cost;
    buffers_.push_back(buffer);
    return buffers_.size() - 1;
  }

  const std::vector<BufferPtr>& buffers() const { return buffers_; }

  // Tiles leave a quarter of the rest, so that another caller's job can start beside this one.
  int64_t scratch_budget() const {
    return Pool::LargestWithin(std::max(left_ - (left_ / 4), kLeastDeviceBudget));
  }

 private:
  const DeviceMemory& memory_;
  int64_t left_;
  const int64_t least_left_;
  const bool left_by_others_;
  std::vector<BufferPtr> buffers_;
};

// What is there already comes first.
PerInput<std::optional<size_t>> AddInputs(const JobRequest& job, const DeviceMemory& memory,
                                          Replicas& replicas) {
  PerInput<std::optional<size_t>> indexes;
  for (const bool absent : {false, true}) {
    for (const Input input : kInputs) {
      const BufferPtr& buffer = job.inputs[input];
      if (buffer && (memory.PresenceOf(*buffer) == Presence::kAbsent) == absent) {
        indexes[input] = replicas.TryAdd(buffer);
      }
    }
  }
  return indexes;
}

bool FillsOutput(const JobRequest& job) {
  const Strided& d = job.product.d;
  return job.output && !d.shape.empty() &&
         d.shape.elements() * SizeOf(d.type) == job.output->size();
}

// `inputs` and `output` are indexes of the grant's replicas.
Addresses AddressesOf(const JobRequest& job, const DeviceMemory::Grant& grant,
                      const PerInput<std::optional<size_t>>& inputs, std::optional<size_t> output) {
  Addresses addresses{.scratch = grant.scratch()};
  if (job.output) addresses.output = output ? grant.replica(*output) : job.output->data();
  for (const Input input : kInputs) {
    Addresses::Source& source = addresses.inputs[input];
    if (job.inputs[input]) source.host = job.inputs[input]->data();
    if (!inputs[input]) continue;
    source.device = grant.replica(*inputs[input]);
    source.bytes_to_fill = grant.must_fill(*inputs[input]) ? job.inputs[input]->size() : 0;
  }
  return addresses;
}

PlacementAttempt TryWithin(Replicas replicas, const JobRequest& job, const DeviceTraits& traits,
                           DeviceMemory& memory, const Claim& claim) {
  PerInput<std::optional<size_t>> inputs;
  std::optional<size_t> output;
  if (!traits.shares_host_memory && !job.reproducible) {
    inputs = AddInputs(job, memory, replicas);
    if (FillsOutput(job)) output = replicas.TryAdd(job.output);
  }
  Residency residency{.output = traits.shares_host_memory || output || !job.output};
  std::vector<BufferPtr> to_save;
  for (const Input input : kInputs) {
    residency.inputs[input] = traits.shares_host_memory || inputs[input] || !job.inputs[input];
    const BufferPtr& buffer = job.inputs[input];
    if (!buffer || buffer->on_host()) continue;
    if (!inputs[input] || memory.AddressOf(*buffer) == nullptr) to_save.push_back(buffer);
  }
  if (!to_save.empty()) return {.to_save = std::move(to_save)};

  const Tiling tiling = ChooseTiling(job.product, traits, residency, replicas.scratch_budget());
  int64_t bytes = tiling.scratch_bytes > 0 ? Pool::BlockSize(tiling.scratch_bytes) : 0;
  for (const BufferPtr& buffer : replicas.buffers()) bytes += Pool::BlockSize(buffer->size());
  if (bytes > claim.allowance.value_or(bytes)) return {};
  auto [grant, victims] = memory.TryGrant(tiling.scratch_bytes, replicas.buffers(), claim.urgent);
  if (!grant) return {.to_save = std::move(victims)};

  const Addresses addresses = AddressesOf(job, *grant, inputs, output);
  return {.placement = Placement{tiling, addresses, std::move(grant), output.has_value(), bytes}};
}

}  // namespace

ResidentBytes FindResident(const JobRequest& job, const DeviceMemory& memory) {
  ResidentBytes bytes;
  for (const BufferPtr& buffer : job.inputs) {
    if (!buffer || memory.PresenceOf(*buffer) == Presence::kAbsent) continue;
    bytes.all += buffer->size();
    if (!buffer->on_host()) bytes.only_there += buffer->size();
  }
  return bytes;
}

// No job needs more than three quarters of the limit, or the least budget.
int64_t PassingAllowance(const DeviceMemory& memory) {
  const int64_t limit = memory.Limit(false);
  return std::min(limit / 8, limit - kLeastDeviceBudget);
}

PlacementAttempt TryPlace(const JobRequest& job, const DeviceTraits& traits, DeviceMemory& memory,
                          const Claim& claim) {
  // The plan does not depend on the priority, and never counts on the memory for urgent jobs.
  const int64_t limit = memory.Limit(false);
  PlacementAttempt attempt = TryWithin({memory, limit, false}, job, traits, memory, claim);
  if (attempt.placement || !attempt.to_save.empty() || !claim.may_squeeze || job.reproducible) {
    return attempt;
  }
  // Any smaller, and its tiles would waste the device's time.
  const int64_t least = std::max(kLeastDeviceBudget, std::min(limit / 64, 256 * kMiB));
  const int64_t room = std::min(memory.Room(claim.urgent), claim.allowance.value_or(INT64_MAX));
  if (room < least) return {};
  return TryWithin({memory, room, !claim.allowance}, job, traits, memory, claim);
}

}  // namespace gemm
