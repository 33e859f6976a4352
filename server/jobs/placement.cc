#include "server/jobs/placement.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "server/engine/route.h"
#include "server/jobs/routine_placement.h"

namespace gemm {
namespace {

using Presence = DeviceMemory::Presence;

// Which buffers get replicas. They leave a quarter of the room for tiles.
class Replicas {
 public:
  // If `room` is what other jobs leave, the replicas that they hold are paid for.
  Replicas(const DeviceMemory& memory, int64_t room, bool left_by_others)
      : memory_(&memory),
        left_(room),
        least_left_(std::max(room / 4, kLeastDeviceBudget)),
        left_by_others_(left_by_others) {}

  // Its index among buffers().
  std::optional<size_t> TryAdd(const BufferPtr& buffer) {
    if (!TryPay(*buffer, std::nullopt, std::ranges::count(buffers_, buffer) > 0)) return {};
    buffers_.push_back(buffer);
    return buffers_.size() - 1;
  }

  // Its index among the grant's replicas. Forms are added after all the buffers.
  std::optional<size_t> TryAdd(const DeviceMemory::BufferForm& form) {
    if (!TryPay(*form.buffer, form.form, std::ranges::count(forms_, form) > 0)) return {};
    forms_.push_back(form);
    return buffers_.size() + forms_.size() - 1;
  }

  const std::vector<BufferPtr>& buffers() const { return buffers_; }
  const std::vector<DeviceMemory::BufferForm>& forms() const { return forms_; }
  int64_t bytes() const { return bytes_; }

  // Tiles leave a quarter of the rest, so that another caller's job can start beside this one.
  int64_t scratch_budget() const {
    return Pool::LargestWithin(std::max(left_ - (left_ / 4), kLeastDeviceBudget));
  }

 private:
  // A replica that another job is filling just now cannot be had.
  bool TryPay(const Buffer& buffer, const std::optional<Form>& form, bool named_before) {
    const Presence presence = memory_->PresenceOf(buffer, form);
    if (!buffer.reusable() || presence == Presence::kFilling) return false;
    const bool paid = named_before || (left_by_others_ && presence == Presence::kInUse);
    const int64_t bytes = Pool::BlockSize(form ? form->bytes() : buffer.size());
    const int64_t cost = paid ? 0 : bytes;
    if (left_ - cost < least_left_) return false;
    left_ -= cost;
    bytes_ += bytes;
    return true;
  }

  const DeviceMemory* memory_;
  int64_t bytes_ = 0;
  int64_t left_;
  int64_t least_left_;
  bool left_by_others_;
  std::vector<BufferPtr> buffers_;
  std::vector<DeviceMemory::BufferForm> forms_;
};

// Places among a grant's replicas.
using Indexes = PerInput<std::optional<size_t>>;

// What is there already comes first.
Indexes AddInputs(const JobRequest& job, const DeviceMemory& memory, Replicas& replicas) {
  Indexes indexes;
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

// Adds the forms that the factors want, and leaves in `residency` which of them may have one.
Indexes AddForms(const JobRequest& job, const DeviceTraits& traits, Residency& residency,
                 Replicas& replicas) {
  PerInput<bool>& keeps = residency.keeps_form;
  for (const Input input : {kA, kB}) {
    keeps[input] = residency.inputs[input] && job.inputs[input] && job.inputs[input]->reusable();
  }
  // Without its form, one factor may change what pays for the other, so both are asked again.
  while (keeps[kA] || keeps[kB]) {
    Replicas trial = replicas;
    Indexes indexes;
    bool fit = true;
    const Tiling routes = ChooseRoutes(job.product, traits, residency);
    for (const Factor& factor : routes.factors) {
      if (!factor.form) continue;
      indexes[factor.input] =
          trial.TryAdd(DeviceMemory::BufferForm{job.inputs[factor.input], *factor.form});
      if (!indexes[factor.input]) fit = keeps[factor.input] = false;
    }
    if (!fit) continue;
    replicas = std::move(trial);
    return indexes;
  }
  return {};
}

// A reproducible job must not depend on what others have found.
bool MayFitInPlanes(const JobRequest& job) {
  const auto known_not_to = [&](Input input) {
    return job.inputs[input] && job.inputs[input]->unsplittable();
  };
  return job.may_split && (job.reproducible || !(known_not_to(kA) || known_not_to(kB)));
}

bool FillsOutput(const JobRequest& job) {
  const Strided& d = job.product.d;
  return job.result() && !d.shape.empty() &&
         d.shape.elements() * SizeOf(d.type) == job.result()->size();
}

Addresses AddressesOf(const JobRequest& job, const DeviceMemory::Grant& grant,
                      const Indexes& inputs, const Indexes& forms, std::optional<size_t> output) {
  Addresses addresses{.scratch = grant.scratch()};
  if (job.result()) addresses.output = output ? grant.replica(*output) : job.result()->data();
  for (const Input input : kInputs) {
    Addresses::Source& source = addresses.inputs[input];
    if (job.inputs[input]) source.host = job.inputs[input]->data();
    if (const std::optional<size_t> form = forms[input]) {
      source.form = grant.replica(*form);
      source.must_make_form = grant.must_fill(*form);
    }
    if (!inputs[input]) continue;
    source.device = grant.replica(*inputs[input]);
    source.bytes_to_fill = grant.must_fill(*inputs[input]) ? job.inputs[input]->size() : 0;
  }
  return addresses;
}

// Of the matrices that are copied from or to the host.
Ports PortsOf(const JobRequest& job, const Addresses& addresses, const Residency& residency) {
  Ports ports(kResult + 1);
  for (const Input input : kInputs) {
    const bool copied = !residency.inputs[input] || addresses.inputs[input].bytes_to_fill > 0;
    if (copied) ports[input] = PortOf(job.inputs[input]);
  }
  if (!residency.output) ports[kResult] = PortOf(job.result());
  return ports;
}

PlacementAttempt TryWithin(Replicas replicas, const JobRequest& job, const DeviceTraits& traits,
                           DeviceMemory& memory, const Claim& claim) {
  Indexes inputs;
  std::optional<size_t> output;
  if (!traits.shares_host_memory && !job.reproducible) {
    inputs = AddInputs(job, memory, replicas);
    if (FillsOutput(job)) output = replicas.TryAdd(job.result());
  }
  // A reproducible job is cut up as if its matrices were lent, since next time they may be.
  const auto in_place = [&](const BufferPtr& buffer) {
    return !buffer || (traits.shares_host_memory && !buffer->lent() && !job.reproducible);
  };
  Residency residency{
      .output = output || in_place(job.result()),
      .may_split = MayFitInPlanes(job) && replicas.scratch_budget() >= traits.least_split_budget};
  std::vector<BufferPtr> to_save;
  for (const Input input : kInputs) {
    residency.inputs[input] = inputs[input] || in_place(job.inputs[input]);
    const BufferPtr& buffer = job.inputs[input];
    if (MustBeSavedFirst(buffer, inputs[input].has_value(), memory)) to_save.push_back(buffer);
  }
  if (!to_save.empty()) return {.first = {std::move(to_save)}};

  const Indexes forms = job.reproducible ? Indexes() : AddForms(job, traits, residency, replicas);
  Tiling tiling = ChooseTiling(job.product, traits, residency, replicas.scratch_budget());
  const int64_t bytes =
      replicas.bytes() + (tiling.scratch_bytes > 0 ? Pool::BlockSize(tiling.scratch_bytes) : 0);
  if (job.reproducible && bytes > memory.Limit(false)) {
    Fail(ErrorCode::kOverloaded, "the device has run out of memory, and a reproducible job cannot ",
         "take smaller tiles than its ", FormatSize(bytes));
  }
  if (bytes > claim.allowance.value_or(bytes)) return {};
  auto [grant, first] =
      memory.TryGrant(tiling.scratch_bytes, replicas.buffers(), claim.urgent, replicas.forms());
  if (!grant) return {.first = std::move(first)};

  const Addresses addresses = AddressesOf(job, *grant, inputs, forms, output);
  Ports ports = PortsOf(job, addresses, residency);
  if (std::ranges::count(ports, nullptr) < std::ssize(ports)) tiling.single_piece = false;
  return {.placement = Placement{nullptr, tiling, addresses, std::move(ports), std::move(grant),
                                 output ? job.outputs : std::vector<BufferPtr>(), bytes}};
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

bool MustBeSavedFirst(const BufferPtr& input, bool has_replica, const DeviceMemory& memory) {
  return input && !input->on_host() && (!has_replica || memory.AddressOf(*input) == nullptr);
}

PlacementAttempt TryPlace(const JobRequest& job, const DeviceTraits& traits, DeviceMemory& memory,
                          const Claim& claim) {
  if (job.routine) return TryPlaceRoutine(job, traits, memory, claim);
  // The plan does not depend on the priority, and never counts on the memory for urgent jobs.
  const int64_t limit = job.reproducible ? memory.ConfiguredLimit() : memory.Limit(false);
  PlacementAttempt attempt = TryWithin({memory, limit, false}, job, traits, memory, claim);
  if (!attempt.blocked() || !claim.may_squeeze || job.reproducible) {
    return attempt;
  }
  const int64_t room = std::min(memory.Room(claim.urgent), claim.allowance.value_or(INT64_MAX));
  if (room < memory.LeastRoom()) return {};
  return TryWithin({memory, room, !claim.allowance}, job, traits, memory, claim);
}

}  // namespace gemm
