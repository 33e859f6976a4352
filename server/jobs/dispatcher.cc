#include "server/jobs/dispatcher.h"

#include <algorithm>
#include <tuple>

#include "common/text.h"

namespace gemm {

Dispatcher::Dispatcher(Devices devices, Store& store, Clock& clock, WriteBacks& write_backs,
                       Poster post)
    : devices_(devices),
      store_(store),
      clock_(clock),
      write_backs_(write_backs),
      post_(std::move(post)),
      charged_until_(clock.Now()) {
  for (const auto& device : devices) {
    Lanes& lanes = lanes_.emplace_back();
    for (int i = 0; i < device->lane_count(); ++i) lanes.free.push_back(&device->lane(i));
  }
}

void Dispatcher::Add(JobId id, const JobRequest& request, Time submitted) {
  ChargeUsers();
  Work& work = work_[id];
  work.id = id;
  work.request = &request;
  work.flow = {request.priority, request.owner};
  work.submitted = submitted;
  shares_.Add(work.flow, id);
}

void Dispatcher::Refile(JobId id) {
  Work& work = work_.at(id);
  shares_.Remove(work.flow, id);
  work.flow = {work.request->priority, work.request->owner};
  shares_.Add(work.flow, id);
  if (work.run) shares_.Start(work.flow, id);
}

Timings Dispatcher::Stop(JobId id, const Error& cause) {
  Work& work = work_.at(id);
  if (work.run) {
    work.run->Stop(cause);
  } else if (!work.failure) {
    work.failure = cause;
  }
  LeaveIfOver(work);
  return TimingsOf(work);
}

void Dispatcher::Dispatch() {
  ChargeUsers();
  claims_.assign(devices_.size(), {});
  for (const Turn& turn : shares_.Order()) Serve(turn);
}

std::vector<Dispatcher::Ended> Dispatcher::TakeEnded() {
  std::vector<Ended> ended;
  for (const JobId id : std::exchange(leaving_, {})) ended.push_back(Remove(id));
  return ended;
}

// Jobs that use a device at the same time pay equal parts of that time.
void Dispatcher::ChargeUsers() {
  const Time now = clock_.Now();
  const Duration elapsed = now - std::exchange(charged_until_, now);
  if (elapsed == Duration::zero()) return;
  for (const Lanes& lanes : lanes_) {
    for (const Work* work : lanes.users) {
      shares_.Charge(work->flow, elapsed / std::ssize(lanes.users));
    }
  }
}

// Nothing of a flow overtakes its oldest job that cannot start.
void Dispatcher::Serve(const Turn& turn) {
  for (const JobId id : turn.flow->started) {
    Work& work = work_.at(id);
    if (!MayIssue(turn, work.device)) continue;
    Claims& claims = claims_[work.device];
    if (claims.leader == nullptr) claims.leader = &turn;
    if (!work.run->has_steps()) continue;
    // One whose priority was only lent leaves the urgent lane.
    if (turn.priority != Priority::kHigh && OnUrgentLane(work)) continue;
    if (HasLane(work, work.device)) {
      Issue(work);
    } else {
      claims.lane_wanted = true;
    }
  }
  while (!turn.flow->queued.empty()) {
    Work& work = work_.at(*turn.flow->queued.begin());
    try {
      if (!TryStart(turn, work)) return;
    } catch (const std::exception&) {
      Stop(work.id, CurrentError());
      return;
    }
  }
}

// Once a turn lacks a lane, later ones get no steps, and so one of theirs comes free.
bool Dispatcher::MayIssue(const Turn& turn, size_t device) const {
  const Claims& claims = claims_[device];
  if (claims.leader == &turn) return true;
  return !claims.lane_wanted && (claims.leader == nullptr || !turn.YieldsTo(*claims.leader));
}

bool Dispatcher::HasLane(const Work& work, size_t device) const {
  const Lanes& lanes = lanes_[device];
  return work.lane != nullptr || !lanes.free.empty() ||
         (work.flow.priority == Priority::kHigh && lanes.urgent_free);
}

bool Dispatcher::OnUrgentLane(const Work& work) const {
  return work.lane == &devices_[work.device]->urgent_lane();
}

// A job goes where an input's only copy is. Otherwise it prefers the device that holds most of its
// inputs, and then the least loaded.
std::vector<size_t> Dispatcher::Candidates(const Work& work) const {
  if (devices_.size() == 1) return {0};
  std::vector<std::tuple<int64_t, int64_t, int, size_t>> ranked;
  for (size_t device = 0; device < devices_.size(); ++device) {
    const ResidentBytes resident = FindResident(*work.request, store_.device(device));
    ranked.emplace_back(-resident.only_there, -resident.all, lanes_[device].started, device);
  }
  std::ranges::sort(ranked);
  std::vector<size_t> candidates;
  for (const auto& [only_there, resident, load, device] : ranked) {
    if (only_there == std::get<0>(ranked.front())) candidates.push_back(device);
  }
  return candidates;
}

bool Dispatcher::TryStart(const Turn& turn, Work& work) {
  const std::vector<size_t> candidates = Candidates(work);
  return std::ranges::any_of(candidates,
                             [&](size_t device) { return TryStartOn(device, turn, work); });
}

bool Dispatcher::TryStartOn(size_t device, const Turn& turn, Work& work) {
  Claims& claims = claims_[device];
  const bool urgent = turn.priority == Priority::kHigh;
  const bool first = turn.flow->started.empty();
  // It begins at once on the urgent lane, even while a lower priority has its burst.
  const bool jumps = urgent && first && lanes_[device].urgent_free;
  if (!jumps && !MayIssue(turn, device)) return false;
  if (!HasLane(work, device)) {
    claims.lane_wanted = true;
    return false;
  }

  // Memory that comes free is for the earliest turn that wants it, so a large job cannot starve.
  // Later turns pass it only within an allowance that it does not need.
  Claim claim{.urgent = urgent, .may_squeeze = first};
  if (claims.memory_wanted && (!jumps || claims.memory_wanted == Priority::kHigh)) {
    claim.allowance = PassingAllowance(store_.device(device)) - lanes_[device].passing_bytes;
  }
  PlacementAttempt attempt;
  if (work.saves == 0) {
    attempt = TryPlace(*work.request, devices_[device]->traits(), store_.device(device), claim);
  }
  if (!attempt.placement) {
    Save(work, attempt.to_save);
    // A flow that has a job running does not keep others from theirs.
    if (first) claims.memory_wanted = std::max(claims.memory_wanted, std::optional(turn.priority));
    return false;
  }
  if (claim.allowance) work.passing_bytes = attempt.placement->bytes;
  if (claims.leader == nullptr) claims.leader = &turn;
  Start(work, device, std::move(*attempt.placement));
  return true;
}

void Dispatcher::Start(Work& work, size_t device, Placement placement) {
  work.run.emplace(placement.tiling, placement.addresses, Envelope(),
                   devices_[device]->traits().steps_in_flight,
                   [this, post = post_, id = work.id](int64_t step, Completion completion) {
                     post([this, id, step, completion = std::move(completion)] {
                       Complete(id, step, completion);
                     });
                   });
  work.grant = std::move(placement.grant);
  work.keeps_output = placement.keeps_output;
  work.device = device;
  work.queued = clock_.Now() - work.submitted;
  ++lanes_[device].started;
  lanes_[device].passing_bytes += work.passing_bytes;
  shares_.Start(work.flow, work.id);
  if (work.request->on_start) work.request->on_start(work.queued);
  if (work.run->has_steps()) Issue(work);
  LeaveIfOver(work);
}

void Dispatcher::Save(Work& work, const std::vector<BufferPtr>& buffers) {
  for (const BufferPtr& buffer : buffers) {
    ++work.saves;
    write_backs_.Start(buffer, [this, id = work.id](const std::optional<Error>& error) {
      const auto found = work_.find(id);
      if (found == work_.end()) return;
      --found->second.saves;
      if (error) Stop(id, *error);
    });
  }
}

void Dispatcher::Issue(Work& work) {
  Lanes& lanes = lanes_[work.device];
  if (work.lane == nullptr) {
    if (work.flow.priority == Priority::kHigh && std::exchange(lanes.urgent_free, false)) {
      work.lane = &devices_[work.device]->urgent_lane();
    } else {
      work.lane = lanes.free.back();
      lanes.free.pop_back();
    }
    lanes.users.push_back(&work);
  }
  work.run->Issue(*work.lane);
}

void Dispatcher::Complete(JobId id, int64_t step, const Completion& completion) {
  Work& work = work_.at(id);
  work.run->Complete(step, completion);
  if (work.run->in_flight()) return;
  ChargeUsers();
  Lanes& lanes = lanes_[work.device];
  if (OnUrgentLane(work)) {
    lanes.urgent_free = true;
  } else {
    lanes.free.push_back(work.lane);
  }
  work.lane = nullptr;
  std::erase(lanes.users, &work);
  LeaveIfOver(work);
}

void Dispatcher::LeaveIfOver(Work& work) {
  const bool over = work.run ? work.run->over() : work.failure.has_value();
  if (over && !std::exchange(work.leaving, true)) leaving_.push_back(work.id);
}

Dispatcher::Ended Dispatcher::Remove(JobId id) {
  const Work& work = work_.at(id);
  Ended ended{id, {work.run ? work.run->error() : work.failure, TimingsOf(work)}};
  if (work.run) {
    --lanes_[work.device].started;
    lanes_[work.device].passing_bytes -= work.passing_bytes;
  }
  if (!ended.outcome.error) {
    work.grant->KeepReplicas();
    if (work.keeps_output) work.request->output->set_on_host(false);
  }
  shares_.Remove(work.flow, id);
  work_.erase(id);
  return ended;
}

Timings Dispatcher::TimingsOf(const Work& work) const {
  if (!work.run) return {.queued = clock_.Now() - work.submitted};
  Timings timings = work.run->timings();
  timings.queued = work.queued;
  return timings;
}

}  // namespace gemm
