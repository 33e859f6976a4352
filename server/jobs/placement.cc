#include "server/jobs/placement.h"

#include <algorithm>
#include <utility>

#include "server/engine/product_steps.h"
#include "server/engine/route.h"
#include "server/engine/row_copy_steps.h"
#include "server/engine/search_steps.h"
#include "server/jobs/fitting.h"
#include "server/jobs/routine_placement.h"

namespace gemm {
namespace {

using Presence = DeviceMemory::Presence;

// The factors are a job's first two inputs. A reproducible job must not depend on what others have
// found.
bool MaySplit(const JobRequest& job, const DeviceTraits& traits, const Fitting& fitting) {
  const auto known_not_to = [&](size_t input) {
    return job.inputs[input] && job.inputs[input]->unsplittable();
  };
  return job.may_split && (job.reproducible || !(known_not_to(0) || known_not_to(1))) &&
         fitting.scratch_budget() >= traits.least_split_budget;
}

// Adds a replica for the one output, if `view` is all of that.
void AddOutput(const JobRequest& job, const Strided& view, Fitting& fitting) {
  if (job.result() && !view.shape.empty() && Tile{nullptr, view}.bytes() == job.result()->size()) {
    fitting.Add(job.inputs.size());
  }
}

// Adds the forms that the factors want, and leaves in `residency` which of them may have one.
PerInput<std::optional<size_t>> AddForms(const JobRequest& job, const DeviceTraits& traits,
                                         Residency& residency, Fitting& fitting) {
  PerInput<bool>& keeps = residency.keeps_form;
  for (const Input input : {kA, kB}) {
    keeps[input] = residency.inputs[input] && job.inputs[input] && job.inputs[input]->reusable();
  }
  // Without its form, one factor may change what pays for the other, so both are asked again.
  while (keeps[kA] || keeps[kB]) {
    Fitting trial = fitting;
    PerInput<std::optional<size_t>> indexes;
    bool fit = true;
    const Tiling routes = ChooseRoutes(job.product, traits, residency);
    for (const Factor& factor : routes.factors) {
      if (!factor.form) continue;
      indexes[factor.input] = trial.AddForm(factor.input, *factor.form);
      if (!indexes[factor.input]) fit = keeps[factor.input] = false;
    }
    if (!fit) continue;
    fitting = std::move(trial);
    return indexes;
  }
  return {};
}

PlacementAttempt PlaceProduct(const JobRequest& job, const DeviceTraits& traits, Fitting& fitting,
                              const Claim& claim) {
  Residency residency{.output = fitting.resident(kResult),
                      .may_split = MaySplit(job, traits, fitting)};
  for (const Input input : kInputs) residency.inputs[input] = fitting.resident(input);
  PerInput<std::optional<size_t>> forms;
  if (!job.reproducible) forms = AddForms(job, traits, residency, fitting);
  Tiling tiling = ChooseTiling(job.product, traits, residency, fitting.scratch_budget());
  PlacementAttempt attempt = fitting.Take(tiling.scratch_bytes, claim);
  if (!attempt.placement) return attempt;

  Placement& placement = *attempt.placement;
  const std::vector<Place> places = fitting.PlacesIn(placement);
  if (std::ranges::any_of(places, &Place::has_port)) tiling.single_piece = false;
  const Place& output = places[kResult];
  Addresses addresses{.output = residency.output ? output.device : output.host,
                      .scratch = placement.grant->scratch()};
  for (const Input input : kInputs) {
    const auto [form, must_make] = Fitting::FormAt(placement, forms[input]);
    const Place& place = places[input];
    addresses.inputs[input] = {place.host, place.device, place.bytes_to_fill, form, must_make};
  }
  PerInput<bool> in_block{};
  for (const Input input : kInputs) in_block[input] = !job.inputs[input];
  placement.splits = tiling.kernel.planes;
  placement.steps = [tiling, addresses, in_block](std::byte* block, Envelope envelope) mutable {
    if (block != nullptr) addresses.output = block;
    for (const Input input : kInputs) {
      if (in_block[input]) addresses.inputs[input].device = block;
    }
    return ProductSteps(tiling, addresses, std::move(envelope));
  };
  return attempt;
}

PlacementAttempt PlaceSearch(const JobRequest& job, const DeviceTraits& traits, Fitting& fitting,
                             const Claim& claim) {
  std::array<bool, kIndices + 1> resident{};
  for (size_t matrix = 0; matrix < resident.size(); ++matrix) {
    resident.at(matrix) = fitting.resident(matrix);
  }
  SearchTiling tiling = RouteSearch(*job.search, traits, resident, MaySplit(job, traits, fitting));
  const auto keep = [&](std::optional<Form>& form) {
    const std::optional<size_t> index = form ? fitting.AddForm(kCorpus, *form) : std::nullopt;
    if (!index) form.reset();
    return index;
  };
  const std::optional<size_t> measures = keep(tiling.measures_form);
  const std::optional<size_t> repacked = keep(tiling.repacked_form);
  SizeTiles(tiling, traits, fitting.scratch_budget());
  PlacementAttempt attempt = fitting.Take(tiling.scratch_bytes, claim);
  if (!attempt.placement) return attempt;

  Placement& placement = *attempt.placement;
  SearchAddresses addresses{fitting.PlacesIn(placement), Fitting::FormAt(placement, measures),
                            Fitting::FormAt(placement, repacked), placement.grant->scratch()};
  placement.splits = tiling.kernel.planes;
  placement.steps = [tiling, addresses, &traits](std::byte* block, Envelope envelope) mutable {
    for (size_t matrix = 0; matrix < tiling.resident.size(); ++matrix) {
      Place& place = addresses.places[matrix];
      if (tiling.resident.at(matrix) && place.device == nullptr) place.device = block;
    }
    return SearchSteps(tiling, addresses, traits, std::move(envelope));
  };
  return attempt;
}

// An input that is not on the device goes there whole only if many separate rows are wanted.
void AddRowCopyInputs(const JobRequest& job, const DeviceMemory& memory, Fitting& fitting) {
  constexpr int64_t kBytesInTheTimeOfAPiece = 256 * kKiB;
  for (size_t input = 0; input < job.inputs.size(); ++input) {
    const BufferPtr& buffer = job.inputs[input];
    const int64_t ranges = std::ranges::count(job.row_copy->ranges, input, &RowCopy::Range::input);
    if (buffer && (memory.PresenceOf(*buffer) != Presence::kAbsent ||
                   (!buffer->reachable() && ranges > buffer->size() / kBytesInTheTimeOfAPiece))) {
      fitting.Add(input);
    }
  }
}

PlacementAttempt PlaceRowCopy(const JobRequest& job, const DeviceTraits& traits,
                              const Fitting& fitting, const Claim& claim) {
  const int64_t slot_bytes = RowCopySlotBytes(*job.row_copy, traits, fitting.scratch_budget());
  PlacementAttempt attempt = fitting.Take(kRowCopySlots * slot_bytes, claim);
  if (!attempt.placement) return attempt;
  Placement& placement = *attempt.placement;
  placement.steps = [steps = RowCopySteps(job.row_copy, fitting.PlacesIn(placement),
                                          placement.grant->scratch(), slot_bytes,
                                          traits)](const auto&...) { return steps; };
  return attempt;
}

PlacementAttempt TryWithin(int64_t room, bool left_by_others, const JobRequest& job,
                           const DeviceTraits& traits, DeviceMemory& memory, const Claim& claim) {
  Fitting fitting(job, traits, memory, room, left_by_others);
  job.row_copy ? AddRowCopyInputs(job, memory, fitting) : fitting.AddInputs();
  if (!job.search) AddOutput(job, job.row_copy ? job.row_copy->output : job.product.d, fitting);
  if (std::vector<BufferPtr> to_save = fitting.ToSave(); !to_save.empty()) {
    return {.first = {std::move(to_save)}};
  }
  if (job.search) return PlaceSearch(job, traits, fitting, claim);
  return job.row_copy ? PlaceRowCopy(job, traits, fitting, claim)
                      : PlaceProduct(job, traits, fitting, claim);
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
  PlacementAttempt attempt = TryWithin(limit, false, job, traits, memory, claim);
  if (!attempt.blocked() || !claim.may_squeeze || job.reproducible) {
    return attempt;
  }
  const int64_t room = std::min(memory.Room(claim.urgent), claim.allowance.value_or(INT64_MAX));
  if (room < memory.LeastRoom()) return {};
  return TryWithin(room, !claim.allowance, job, traits, memory, claim);
}

}  // namespace gemm
