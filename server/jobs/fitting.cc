#include "server/jobs/fitting.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"

namespace gemm {

Fitting::Fitting(const JobRequest& job, const DeviceTraits& traits, DeviceMemory& memory,
                 int64_t room, bool left_by_others)
    : job_(&job),
      memory_(&memory),
      shares_host_memory_(traits.shares_host_memory),
      left_(room),
      least_left_(std::max(room / 4, kLeastDeviceBudget)),
      left_by_others_(left_by_others),
      replica_of_(job.inputs.size() + job.outputs.size()) {}

const BufferPtr& Fitting::buffer(size_t matrix) const {
  const size_t inputs = job_->inputs.size();
  return matrix < inputs ? job_->inputs[matrix] : job_->outputs[matrix - inputs];
}

// A reproducible job is cut up as if its matrices were lent, since next time they may be.
bool Fitting::in_place(size_t matrix) const {
  return !buffer(matrix) || (shares_host_memory_ && !buffer(matrix)->lent() && !job_->reproducible);
}

void Fitting::AddInputs() {
  for (const bool absent : {false, true}) {
    for (size_t input = 0; input < job_->inputs.size(); ++input) {
      const BufferPtr& own = buffer(input);
      if (own && (memory_->PresenceOf(*own) == DeviceMemory::Presence::kAbsent) == absent)
        Add(input);
    }
  }
}

void Fitting::Add(size_t matrix) {
  const BufferPtr& own = buffer(matrix);
  if (shares_host_memory_ || job_->reproducible || !own ||
      !TryPay(*own, std::nullopt, std::ranges::count(buffers_, own) > 0)) {
    return;
  }
  replica_of_[matrix] = buffers_.size();
  buffers_.push_back(own);
}

std::optional<size_t> Fitting::AddForm(size_t input, const Form& form) {
  const DeviceMemory::BufferForm wanted{buffer(input), form};
  if (!TryPay(*wanted.buffer, form, std::ranges::count(forms_, wanted) > 0)) return std::nullopt;
  forms_.push_back(wanted);
  return buffers_.size() + forms_.size() - 1;
}

// A replica that another job is filling just now cannot be had.
bool Fitting::TryPay(const Buffer& buffer, const std::optional<Form>& form, bool named_before) {
  using enum DeviceMemory::Presence;
  const DeviceMemory::Presence presence = memory_->PresenceOf(buffer, form);
  if (!buffer.reusable() || presence == kFilling) return false;
  const bool paid = named_before || (left_by_others_ && presence == kInUse);
  const int64_t bytes = Pool::BlockSize(form ? form->bytes() : buffer.size());
  const int64_t cost = paid ? 0 : bytes;
  if (left_ - cost < least_left_) return false;
  left_ -= cost;
  bytes_ += bytes;
  return true;
}

std::vector<BufferPtr> Fitting::ToSave() const {
  std::vector<BufferPtr> to_save;
  for (size_t input = 0; input < job_->inputs.size(); ++input) {
    if (MustBeSavedFirst(buffer(input), replica_of_[input].has_value(), *memory_)) {
      to_save.push_back(buffer(input));
    }
  }
  return to_save;
}

int64_t Fitting::scratch_budget() const {
  return Pool::LargestWithin(std::max(left_ - (left_ / 4), kLeastDeviceBudget));
}

PlacementAttempt Fitting::Take(int64_t scratch_bytes, const Claim& claim) const {
  const int64_t bytes = bytes_ + (scratch_bytes > 0 ? Pool::BlockSize(scratch_bytes) : 0);
  if (job_->reproducible && bytes > memory_->Limit(false)) {
    Fail(ErrorCode::kOverloaded, "the device has run out of memory, and a reproducible job cannot ",
         "take smaller tiles than its ", FormatSize(bytes));
  }
  if (bytes > claim.allowance.value_or(bytes)) return {};
  auto [grant, first] = memory_->TryGrant(scratch_bytes, buffers_, claim.urgent, forms_);
  if (!grant) return {.first = std::move(first)};

  Placement placement{.bytes = bytes};
  for (size_t matrix = 0; matrix < replica_of_.size(); ++matrix) {
    const std::optional<size_t> replica = replica_of_[matrix];
    const bool is_input = matrix < job_->inputs.size();
    const bool copied = !resident(matrix) || (is_input && replica && grant->must_fill(*replica));
    placement.ports.push_back(copied ? PortOf(buffer(matrix)) : nullptr);
    if (replica && !is_input) placement.kept.push_back(buffer(matrix));
  }
  placement.grant = std::move(grant);
  return {.placement = std::move(placement)};
}

std::vector<Place> Fitting::PlacesIn(const Placement& placement) const {
  std::vector<Place> places(replica_of_.size());
  for (size_t matrix = 0; matrix < places.size(); ++matrix) {
    if (!buffer(matrix)) continue;
    Place& place = places[matrix];
    place = {.host = buffer(matrix)->data(), .has_port = placement.ports[matrix] != nullptr};
    if (in_place(matrix)) place.device = place.host;
    const std::optional<size_t> replica = replica_of_[matrix];
    if (!replica) continue;
    place.device = placement.grant->replica(*replica);
    if (matrix < job_->inputs.size() && placement.grant->must_fill(*replica)) {
      place.bytes_to_fill = buffer(matrix)->size();
    }
  }
  return places;
}

FormPlace Fitting::FormAt(const Placement& placement, std::optional<size_t> index) {
  if (!index) return {};
  return {placement.grant->replica(*index), placement.grant->must_fill(*index)};
}

}  // namespace gemm
