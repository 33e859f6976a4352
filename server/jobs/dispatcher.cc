#include "server/jobs/dispatcher.h"

#include <algorithm>
#include <tuple>

#include "common/base/text.h"

namespace gemm {
namespace {

// Charging takes time for each member, so a group pays in parts of this size, and at its end.
constexpr std::chrono::milliseconds kGroupPayment(1);

}  // namespace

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

void Dispatcher::Add(JobId id, const JobRequest& request, Time submitted, Duration on_device) {
  ChargeUsers();
  Work& work = work_[id];
  work.id = id;
  work.request = &request;
  work.submitted = submitted;
  work.on_device_before = on_device;
  File(work);
}

void Dispatcher::Refile(JobId id) {
  Work& work = work_.at(id);
  StopSeekingPartners(work);
  shares_.Remove(work.key, id);
  File(work);
}

void Dispatcher::File(Work& work) {
  work.key = {work.request->priority, work.request->owner};
  work.flow = shares_.Add(work.key, work.id);
  if (work.task != nullptr) {
    shares_.Start(work.key, work.id);
  } else if (!work.failure) {
    work.ways = WaysToJoin(*work.request, devices_.front()->traits());
    for (const WayToJoin& way : work.ways) partners_.Add(way, work.flow, work.id);
  }
}

void Dispatcher::StopSeekingPartners(Work& work) {
  for (const WayToJoin& way : work.ways) partners_.Remove(way, work.flow, work.id);
  work.ways.clear();
}

Timings Dispatcher::Stop(JobId id, const Error& cause) {
  Work& work = work_.at(id);
  if (work.failure) return TimingsOf(work);
  if (Task* task = work.task) {
    work.failure = task->starts_over ? cause : task->run->error().value_or(cause);
    if (--task->wanted_by == 0) task->run->Stop(cause);
    LeaveIfOver(*task);
  } else {
    work.failure = cause;
    StopSeekingPartners(work);
    leaving_.push_back(id);
  }
  return TimingsOf(work);
}

void Dispatcher::Dispatch() {
  ChargeUsers();
  for (size_t i = 0; i < devices_.size(); ++i) store_.device(i).Recover(charged_until_);
  claims_.assign(devices_.size(), {});
  order_ = shares_.Order();
  for (const Turn& turn : order_) Serve(turn);
}

std::vector<Dispatcher::Ended> Dispatcher::TakeEnded() {
  std::vector<Ended> ended;
  const auto remove = [&](const Work& work, const std::optional<Error>& error) {
    const JobId id = work.id;
    const bool starts_over = !work.failure && work.task != nullptr && work.task->starts_over;
    Splitting splitting = work.task != nullptr ? work.task->splitting : Splitting::kNone;
    if (!work.request->may_split) splitting = Splitting::kUnsplittable;
    const int64_t info = work.task != nullptr ? work.task->run->info() : 0;
    ended.push_back({id,
                     {work.failure ? work.failure : error, TimingsOf(work), splitting, info},
                     starts_over,
                     work.task != nullptr && work.task->spoiled_group,
                     work.OnDeviceAt(clock_.Now())});
    shares_.Remove(work.key, id);
    work_.erase(id);
  };
  for (const JobId id : std::exchange(leaving_, {})) {
    const Work& work = work_.at(id);
    if (work.task == nullptr) {
      remove(work, std::nullopt);
      continue;
    }
    Task& task = *work.task;
    Release(task);
    for (const Work* member : task.members) remove(*member, task.run->error());
    tasks_.erase(id);
  }
  return ended;
}

// Tasks that use a device at the same time pay equal parts of that time.
void Dispatcher::ChargeUsers() {
  const Time now = clock_.Now();
  const Duration elapsed = now - std::exchange(charged_until_, now);
  if (elapsed == Duration::zero()) return;
  for (const Lanes& lanes : lanes_) {
    for (Task* task : lanes.users) {
      task->unpaid += elapsed / std::ssize(lanes.users);
      if (task->members.size() == 1 || task->unpaid >= kGroupPayment) Pay(*task);
    }
  }
}

void Dispatcher::Pay(Task& task) {
  const std::chrono::duration<double, Duration::period> time = std::exchange(task.unpaid, {});
  if (time.count() == 0) return;
  int64_t weight = 0;  // Of the members of one flow, which follow each other.
  for (size_t i = 0; i < task.members.size(); ++i) {
    const Work& member = *task.members[i];
    weight += member.weight;
    if (i + 1 < task.members.size() && task.members[i + 1]->flow == member.flow) continue;
    const auto part = std::chrono::round<Duration>(time * std::exchange(weight, 0) / task.weight);
    shares_.Charge(member.key, part);
    const std::lock_guard lock(times_mutex_);
    time_by_caller_[member.key.owner.caller] += part;
  }
}

std::map<std::string, Duration> Dispatcher::TimeByCaller() const {
  const std::lock_guard lock(times_mutex_);
  return time_by_caller_;
}

// Nothing of a flow overtakes its oldest job that cannot start, except as another job's partner.
void Dispatcher::Serve(const Turn& turn) {
  for (const JobId id : turn.flow->started) Continue(turn, *work_.at(id).task);
  while (!turn.flow->queued.empty()) {
    Work& work = work_.at(*turn.flow->queued.begin());
    if (work.failure) return;  // It is about to leave.
    try {
      if (!TryStart(turn, work)) return;
    } catch (const std::exception&) {
      Stop(work.id, CurrentError());
      return;
    }
  }
}

void Dispatcher::Continue(const Turn& turn, Task& task) {
  const bool may_issue = MayIssue(turn, task.device);
  task.run->SetPaused(!may_issue);
  if (task.run->starved()) return;
  if (!may_issue) {
    // The pieces that it has hold slots, which others may need.
    const bool has_lane = task.lane != nullptr || !lanes_[task.device].free.empty();
    if (task.run->can_issue() && has_lane) Issue(turn, task);
    return;
  }
  Claims& claims = claims_[task.device];
  if (claims.leader == nullptr) claims.leader = &turn;
  if (!task.run->can_issue()) return;
  // One whose priority was only lent leaves the urgent lane.
  if (turn.priority != Priority::kHigh && OnUrgentLane(task)) return;
  if (task.lane != nullptr || HasFreeLane(turn, task.device)) {
    Issue(turn, task);
  } else {
    claims.lane_wanted = true;
  }
}

// Once a turn lacks a lane, later ones get no steps, and so one of theirs comes free.
bool Dispatcher::MayIssue(const Turn& turn, size_t device) const {
  const Claims& claims = claims_[device];
  if (claims.leader == &turn) return true;
  return !claims.lane_wanted && (claims.leader == nullptr || !turn.YieldsTo(*claims.leader));
}

bool Dispatcher::HasFreeLane(const Turn& turn, size_t device) const {
  const Lanes& lanes = lanes_[device];
  return !lanes.free.empty() || (turn.priority == Priority::kHigh && lanes.urgent_free);
}

bool Dispatcher::OnUrgentLane(const Task& task) const {
  return task.lane == &devices_[task.device]->urgent_lane();
}

// A job goes where an input's only copy is. Otherwise it prefers the device that holds most of its
// inputs, and then the least loaded.
std::vector<size_t> Dispatcher::Candidates(const Work& work) const {
  if (devices_.size() == 1) return {0};
  std::vector<std::tuple<int64_t, int64_t, int, size_t>> ranked;
  for (size_t device = 0; device < devices_.size(); ++device) {
    // Which device is free is a matter of timing, and another kind or budget gives other bits.
    if (work.request->reproducible &&
        (devices_[device]->name() != devices_[0]->name() ||
         store_.device(device).ConfiguredLimit() != store_.device(0).ConfiguredLimit())) {
      continue;
    }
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

// Two groups at once would each read all of a large matrix, and each take twice as long. So while
// one has steps in flight, the jobs that arrive gather for the next, until that is full. A
// job also waits while memory is being allocated for a group that it could join.
bool Dispatcher::WaitsForNextGroup(const Work& work, size_t device) const {
  for (const auto& [leader, key] : growing_) {
    if (key && std::ranges::count(work.ways, *key, &WayToJoin::key) > 0) return true;
  }
  if (work.ways.empty() || !work.ways.front().shares_much) return false;
  const JoinKey& key = work.ways.front().key;
  const auto is_partner = [&](const Task* task) {
    return task->shares_much == key && task->members.front()->key.priority == work.key.priority;
  };
  return std::ranges::any_of(lanes_[device].users, is_partner) &&
         !partners_.Overflows(key, MostGroupBytes(devices_[device]->traits()));
}

bool Dispatcher::TryStart(const Turn& turn, Work& work) {
  for (const size_t device : Candidates(work)) {
    if (WaitsForNextGroup(work, device)) return false;
    if (TryStartOn(device, turn, work)) return true;
  }
  return false;
}

bool Dispatcher::TryStartOn(size_t device, const Turn& turn, Work& work) {
  Claims& claims = claims_[device];
  const bool urgent = turn.priority == Priority::kHigh;
  const bool first = turn.flow->started.empty();
  // It begins at once on the urgent lane, even while a lower priority has its burst.
  const bool jumps = urgent && first && lanes_[device].urgent_free;
  if (!jumps && !MayIssue(turn, device)) return false;
  if (!HasFreeLane(turn, device)) {
    claims.lane_wanted = true;
    return false;
  }

  // Memory that comes free is for the earliest turn that wants it, so a large job cannot starve.
  // Later turns pass it only within an allowance that it does not need.
  Claim claim{.urgent = urgent, .may_squeeze = first};
  if (claims.memory_wanted && (!jumps || claims.memory_wanted == Priority::kHigh)) {
    claim.allowance = PassingAllowance(store_.device(device)) - lanes_[device].passing_bytes;
  }
  Attempt attempt{.members = {&work}};
  PlacementAttempt& placed = attempt.memory.product;
  if (work.awaited == 0) {
    if (std::optional<Attempt> joined = TryJoin(device, turn, work, claim)) {
      attempt = std::move(*joined);
    } else {
      placed = TryPlace(*work.request, devices_[device]->traits(), store_.device(device), claim);
    }
  }
  if (!placed.placement) {
    Prepare(work, std::move(placed.first), attempt.key);
    // A flow that has a job running does not keep others from theirs. Nor does a job whose memory
    // is being allocated, since that is reserved.
    if (first && !growing_.contains(work.id))
      claims.memory_wanted = std::max(claims.memory_wanted, std::optional(turn.priority));
    return false;
  }
  const int64_t passing_bytes = claim.allowance ? placed.placement->bytes : 0;
  Task& task = Start(device, std::move(attempt));
  task.passing_bytes = passing_bytes;
  lanes_[device].passing_bytes += passing_bytes;
  if (task.run->can_issue()) {
    if (claims.leader == nullptr) claims.leader = &turn;
    Issue(turn, task);
  }
  LeaveIfOver(task);
  return true;
}

// Gives nothing if the job is to run alone: it has no partner, or there is no room for its group.
std::optional<Dispatcher::Attempt> Dispatcher::TryJoin(size_t device, const Turn& turn,
                                                       const Work& work, const Claim& claim) {
  if (claim.allowance) return std::nullopt;
  const DeviceTraits& traits = devices_[device]->traits();
  DeviceMemory& memory = store_.device(device);
  const int64_t most_bytes = std::min(MostGroupBytes(traits), memory.Room(claim.urgent) / 8);
  for (const WayToJoin& way : work.ways) {
    const std::vector<JobId> ids = partners_.Find(way.key, turn, order_, most_bytes, [&](JobId id) {
      const Work& partner = work_.at(id);
      return partner.awaited == 0 && CanGather(*partner.request, way.axis, memory);
    });
    if (ids.size() < 2) continue;
    Attempt attempt{.key = way.key};
    std::vector<const JobRequest*> requests;
    requests.reserve(ids.size());
    for (const JobId id : ids) {
      requests.push_back(attempt.members.emplace_back(&work_.at(id))->request);
    }
    try {
      attempt.memory = TryPlaceGroup(requests, way.axis, traits, memory, claim);
    } catch (const Error&) {
      break;  // Alone it needs less, and fails with the cause if that was not the trouble.
    }
    if (!attempt.memory.product.blocked()) return attempt;
    break;
  }
  return std::nullopt;
}

Dispatcher::Task& Dispatcher::Start(size_t device, Attempt attempt) {
  Placement& placement = *attempt.memory.product.placement;
  const Work& first = *attempt.members.front();
  Task& task = tasks_[first.id];
  auto& [block, copies] = attempt.memory.block;
  task.run.emplace(placement.steps(block ? block->scratch() : nullptr, std::move(copies)),
                   std::move(placement.ports), devices_[device]->traits().steps_in_flight, post_,
                   [this, &task] { Changed(task); });
  task.members = std::move(attempt.members);
  task.wanted_by = std::ssize(task.members);
  task.device = device;
  task.grant = std::move(placement.grant);
  task.block = std::move(block);
  task.kept = std::move(placement.kept);
  if (placement.splits) task.splitting = Splitting::kSplit;
  if (!first.ways.empty() && first.ways.front().shares_much) {
    task.shares_much = first.ways.front().key;
  }
  ++lanes_[device].started;

  const Time now = clock_.Now();
  for (Work* member : task.members) {
    StopSeekingPartners(*member);
    member->task = &task;
    member->queued = now - member->submitted;
    if (task.block) member->weight = WeightInGroup(*member->request);
    task.weight += member->weight;
    shares_.Start(member->key, member->id);
    if (member->request->on_start) member->request->on_start(member->queued);
  }
  task.last_event = now;
  if (first.request->lent() != nullptr) WatchForStall(first.id);
  return task;
}

void Dispatcher::Prepare(Work& work, DeviceMemory::Preparation first,
                         const std::optional<JoinKey>& group) {
  const JobId id = work.id;
  for (const BufferPtr& buffer : first.to_save) {
    ++work.awaited;
    write_backs_.Start(buffer,
                       [this, id](const std::optional<Error>& error) { EndWait(id, error); });
  }
  if (!first.growth) return;
  ++work.awaited;
  growing_[id] = group;
  allocating_.Post([this, id, growth = std::move(first.growth)]() mutable {
    growth->Allocate();
    post_([this, id, growth = std::move(growth)]() mutable {
      const bool for_group = growing_.extract(id).mapped().has_value();
      std::optional<Error> error = std::exchange(growth, nullptr)->Conclude();
      if (error && for_group && work_.contains(id)) {
        StopSeekingPartners(work_.at(id));  // Alone it needs less.
        error.reset();
      }
      EndWait(id, error);
    });
  });
}

void Dispatcher::EndWait(JobId id, const std::optional<Error>& error) {
  const auto found = work_.find(id);
  if (found == work_.end()) return;
  --found->second.awaited;
  if (error) Stop(id, *error);
}

void Dispatcher::WatchForStall(JobId id) {
  const auto found = tasks_.find(id);
  if (found == tasks_.end()) return;
  Task& task = found->second;
  const Time now = clock_.Now();
  if (!task.run->starved()) task.last_event = now;
  const Duration patience =
      kLeastPatience + (task.members.front()->OnDeviceAt(task.last_event) / 4);
  if (const Duration left = task.last_event + patience - now; left > Duration::zero()) {
    task.watch = clock_.After(left, [this, id] { post_([this, id] { WatchForStall(id); }); });
    return;
  }
  if (!task.run->error()) task.starts_over = true;
  task.run->Stop({ErrorCode::kDeadlineExceeded, "the job's client has stalled"});
  LeaveIfOver(task);
}

void Dispatcher::Issue(const Turn& turn, Task& task) {
  Lanes& lanes = lanes_[task.device];
  if (task.lane == nullptr) {
    if (turn.priority == Priority::kHigh && std::exchange(lanes.urgent_free, false)) {
      task.lane = &devices_[task.device]->urgent_lane();
    } else {
      task.lane = lanes.free.back();
      lanes.free.pop_back();
    }
    lanes.users.push_back(&task);
  }
  task.run->Issue(*task.lane);
}

void Dispatcher::Changed(Task& task) {
  task.last_event = clock_.Now();
  if (const std::optional<size_t> input = task.run->unsplittable(); input && !task.starts_over) {
    task.starts_over = true;
    task.splitting = Splitting::kUnsplittable;
    const BufferPtr& buffer = task.members.front()->request->inputs[*input];
    const auto has_it = [&](const Work* member) {
      return member->request->inputs[*input] == buffer;
    };
    if (std::ranges::all_of(task.members, has_it)) buffer->set_unsplittable();
  }
  if (const auto& error = task.run->error();
      task.members.size() > 1 && error && error->code() == ErrorCode::kNumerical) {
    task.starts_over = task.spoiled_group = true;
  }
  if (task.lane != nullptr && !task.run->in_flight()) {
    ChargeUsers();
    Pay(task);
    Lanes& lanes = lanes_[task.device];
    if (OnUrgentLane(task)) {
      lanes.urgent_free = true;
    } else {
      lanes.free.push_back(task.lane);
    }
    task.lane = nullptr;
    std::erase(lanes.users, &task);
  }
  LeaveIfOver(task);
}

void Dispatcher::LeaveIfOver(Task& task) {
  if (task.run->over() && !std::exchange(task.leaving, true)) {
    leaving_.push_back(task.members.front()->id);
  }
}

void Dispatcher::Release(Task& task) {
  --lanes_[task.device].started;
  lanes_[task.device].passing_bytes -= task.passing_bytes;
  if (task.run->error()) return;
  task.grant->KeepReplicas();
  for (const BufferPtr& output : task.kept) output->set_on_host(false);
}

Timings Dispatcher::TimingsOf(const Work& work) const {
  if (work.task == nullptr) return {.queued = clock_.Now() - work.submitted};
  Timings timings = work.task->run->timings();
  timings.queued = work.queued;
  return timings;
}

}  // namespace gemm
