#include "server/jobs/scheduler.h"

#include <algorithm>
#include <array>
#include <deque>
#include <future>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "common/os/spin.h"

namespace gemm {
namespace {

// It names the first failure of a chain, however long that is.
Error DependencyFailure(std::string_view input, const Error& failure) {
  constexpr std::string_view kLead = ": the product that was to fill it failed: ";
  std::string_view cause = failure.what();
  if (const size_t lead = cause.find(kLead);
      failure.code() == ErrorCode::kDependencyFailed && lead != std::string_view::npos) {
    cause.remove_prefix(lead + kLead.size());
  }
  return {ErrorCode::kDependencyFailed, Cat(input, kLead, cause)};
}

}  // namespace

struct Scheduler::Job {
  JobId id = 0;
  Budget::Share place;
  JobRequest request;
  JobDone done;  // Empty once it has been called.
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  Clock::Alarm deadline;
  Time submitted;
  Duration on_device{};  // Before it last started over.
  // Whose shares it may use. If none of them has a client, it uses its connection's, or else the
  // one that is common to its caller's jobs.
  std::vector<std::string> sponsors;
  // How often each priority is asked for, by the job itself and by those that wait for it. The
  // request has the highest.
  std::array<int64_t, 3> demands{};
  bool watches_inputs = false;
  bool dispatched = false;
  bool saving = false;

  int64_t& Demand(Priority priority) { return demands.at(static_cast<size_t>(priority)); }
  bool is_awaited() const { return std::reduce(demands.begin(), demands.end()) > 1; }
  Priority HighestDemand() {
    if (Demand(Priority::kHigh) > 0) return Priority::kHigh;
    return Demand(Priority::kNormal) > 0 ? Priority::kNormal : Priority::kLow;
  }
};

Scheduler::Scheduler(Devices devices, Store& store, Clock& clock, int64_t max_jobs)
    : clock_(clock),
      spins_(!devices.front()->traits().shares_host_memory),
      places_(max_jobs, store.count_limit()),
      write_backs_(devices, store, poster()),
      dispatcher_(devices, store, clock, write_backs_, poster()),
      thread_(1, spins_ ? SpinTime : nullptr) {}

Scheduler::~Scheduler() {
  std::promise<void> empty;
  Post([&] {
    when_empty_ = [&] { empty.set_value(); };
    StopAll({ErrorCode::kUnavailable, "the daemon is stopping"});
  });
  empty.get_future().wait();
  thread_.Close();
}

Budget::Share Scheduler::Admit(const std::string& caller) {
  if (std::optional<Budget::Share> place = places_.TryTake(caller, 1)) return std::move(*place);
  if (places_.AtCallerLimit(caller, 1)) {
    Fail(ErrorCode::kOverloaded, "you have ", places_.UsedBy(caller),
         " jobs in the daemon's queue, and the rest of its --max-jobs of ", places_.limit(),
         " is for other callers", places_.Holders(caller));
  }
  Fail(ErrorCode::kOverloaded, "the daemon's queue is full: its --max-jobs is ", places_.limit(),
       places_.Holders(caller));
}

void Scheduler::FailAll(const Error& cause) {
  Post([this, cause] { StopAll(cause); });
}

void Scheduler::Submit(Budget::Share place, JobRequest request, JobDone done) {
  auto job = std::make_shared<Job>();
  job->place = std::move(place);
  job->request = std::move(request);
  ++job->Demand(job->request.priority);
  job->done = std::move(done);
  job->submitted = clock_.Now();
  Post([this, job = std::move(job)] { Accept(job); });
}

void Scheduler::BringToHost(BufferPtr buffer, WriteBacks::Done done) {
  Post([this, buffer = std::move(buffer), done = std::move(done)]() mutable {
    write_backs_.Start(std::exchange(buffer, nullptr), std::move(done));
  });
}

void Scheduler::CountStream(std::string session, int change) {
  thread_.Post([this, session = std::move(session), change] {
    streams_[session] += change;
    if (streams_[session] == 0) streams_.erase(session);
    const auto found = sponsored_.find(session);
    if (found == sponsored_.end()) return;
    for (const JobId id : found->second) Reassign(*jobs_.at(id));
  });
}

void Scheduler::Sponsor(std::weak_ptr<const Buffer> output, std::string session) {
  thread_.Post([this, output = std::move(output), session = std::move(session)] {
    AddSponsor(output.lock().get(), session);
  });
}

void Scheduler::CancelUnlessAwaited(std::vector<std::weak_ptr<const Buffer>> outputs) {
  Post([this, outputs = std::move(outputs)] {
    for (const std::weak_ptr<const Buffer>& output : outputs) {
      const auto found = producers_.find(output.lock().get());
      if (found == producers_.end() || found->second->is_awaited()) continue;
      Stop(*found->second, Error(ErrorCode::kCancelled, "the job's client has gone"));
    }
  });
}

void Scheduler::Post(std::function<void()> message) {
  thread_.Post([this, message = std::move(message)] {
    message();
    DispatchSoon();
  });
}

// One pass over the jobs serves all the messages that are waiting now.
void Scheduler::DispatchSoon() {
  if (!std::exchange(dispatch_posted_, true)) thread_.Post([this] { Dispatch(); });
}

void Scheduler::PostForJob(JobId id, std::function<void(Job&)> message) {
  Post([this, id, message = std::move(message)] {
    if (const auto found = jobs_.find(id); found != jobs_.end()) message(*found->second);
  });
}

Poster Scheduler::poster() {
  return [this](std::function<void()> message) { Post(std::move(message)); };
}

void Scheduler::Accept(const std::shared_ptr<Job>& job) {
  const JobId id = job->id = ++last_id_;
  jobs_.emplace(id, job);
  for (const BufferPtr& output : job->request.outputs) producers_.emplace(output.get(), job.get());
  if (const std::string session = job->request.owner.session; !session.empty()) {
    AddSponsor(job->request.outputs.front().get(), session);
  } else {
    Reassign(*job);
  }
  Relend(*job, std::nullopt, job->request.priority);
  const auto cancel = [this](Job& same) {
    Stop(same, Error(ErrorCode::kCancelled, "the job was cancelled"));
  };
  const auto expire = [this](Job& same) {
    Stop(same, Error(ErrorCode::kDeadlineExceeded,
                     Cat("the job's deadline passed after ",
                         FormatDuration(same.request.timeout.value_or(Duration())))));
  };
  if (const std::optional<Duration> timeout = job->request.timeout) {
    const Duration left = *timeout - (clock_.Now() - job->submitted);
    if (left <= Duration::zero()) {
      expire(*job);
      return;
    }
    job->deadline = clock_.After(left, [this, id, expire] { PostForJob(id, expire); });
  }
  job->on_cancel.emplace(job->request.cancel, [this, id, cancel] { PostForJob(id, cancel); });
  CheckInputs(*job);
}

void Scheduler::AddSponsor(const Buffer* output, const std::string& session) {
  for (std::deque awaited = {output}; !awaited.empty(); awaited.pop_front()) {
    const auto found = producers_.find(awaited.front());
    if (found == producers_.end()) continue;
    Job& job = *found->second;
    if (std::ranges::count(job.sponsors, session) > 0) continue;
    // Waiters that have gone do not pile up. A few stay, since they may resume.
    constexpr size_t kManySponsors = 16;
    if (job.sponsors.size() >= kManySponsors) {
      const std::string first = job.sponsors.front();
      std::erase_if(job.sponsors, [&](const std::string& sponsor) {
        const bool gone = sponsor != first && !streams_.contains(sponsor);
        if (gone) DropSponsor(job, sponsor);
        return gone;
      });
    }
    job.sponsors.push_back(session);
    sponsored_[session].insert(job.id);
    Reassign(job);
    for (const BufferPtr& input : job.request.inputs) awaited.push_back(input.get());
  }
}

void Scheduler::DropSponsor(const Job& job, const std::string& session) {
  const auto found = sponsored_.find(session);
  found->second.erase(job.id);
  if (found->second.empty()) sponsored_.erase(found);
}

void Scheduler::Reassign(Job& job) {
  const auto sponsor = std::ranges::find_if(
      job.sponsors, [this](const std::string& session) { return streams_.contains(session); });
  const bool sponsored = job.request.connection.empty() && sponsor != job.sponsors.end();
  const std::string& share = sponsored ? *sponsor : job.request.connection;
  if (job.request.owner.session == share) return;
  job.request.owner.session = share;
  if (!job.dispatched) return;
  dispatcher_.Refile(job.id);
  DispatchSoon();
}

// Changes what `job` asks of the jobs that it waits for, and so on up their chains.
void Scheduler::Relend(const Job& job, std::optional<Priority> from, std::optional<Priority> to) {
  struct Change {
    const Job* waiter;
    std::optional<Priority> from;
    std::optional<Priority> to;
  };
  for (std::deque<Change> changes = {{&job, from, to}}; !changes.empty(); changes.pop_front()) {
    const Change& change = changes.front();
    for (const BufferPtr& input : change.waiter->request.inputs) {
      const auto found = producers_.find(input.get());
      if (found == producers_.end()) continue;
      Job& producer = *found->second;
      if (change.from) --producer.Demand(*change.from);
      if (change.to) ++producer.Demand(*change.to);
      const Priority before = std::exchange(producer.request.priority, producer.HighestDemand());
      if (before == producer.request.priority) continue;
      if (producer.dispatched) dispatcher_.Refile(producer.id);
      changes.push_back({&producer, before, producer.request.priority});
    }
  }
}

// Dispatches the job, fails it, or comes back when something that it waits for has settled.
void Scheduler::CheckInputs(Job& job) {
  using enum Settlement::State;
  if (job.dispatched || job.saving) return;
  // A job that is stopped leaves this behind, so it may come after the scheduler's end.
  const auto wait_for = [this, id = job.id](Settlement& pending) {
    pending.WhenSettled(thread_.Posting([this, id] {
      if (const auto found = jobs_.find(id); found != jobs_.end()) CheckInputs(*found->second);
      DispatchSoon();
    }));
  };
  for (Receipts& prepared = job.request.prepared; !prepared.empty(); prepared.pop_back()) {
    const Receipt receipt = prepared.back();
    const Settlement::State state = receipt->state();
    if (state == kFailed) Stop(job, receipt->failure());
    if (state == kPending) wait_for(*receipt);
    if (state != kReady) return;
  }
  const bool watching = std::exchange(job.watches_inputs, true);
  bool pending = false;
  for (size_t input = 0; input < job.request.inputs.size(); ++input) {
    const BufferPtr& buffer = job.request.inputs[input];
    const Buffer::State state = buffer ? buffer->state() : kReady;
    if (state == kFailed) {
      Stop(job, DependencyFailure(job.request.input_names[input], buffer->failure()));
      return;
    }
    if (state != kPending) continue;
    pending = true;
    if (!watching) wait_for(*buffer);
  }
  if (pending) return;
  job.dispatched = true;
  dispatcher_.Add(job.id, job.request, job.submitted, job.on_device);
}

void Scheduler::Dispatch() {
  dispatch_posted_ = false;
  EndLeavers();
  do {
    dispatcher_.Dispatch();
  } while (EndLeavers());
  const bool empty = jobs_.empty() && write_backs_.idle() && !dispatcher_.is_allocating();
  if (when_empty_ && empty) std::exchange(when_empty_, nullptr)();
}

// Returns whether there was any.
bool Scheduler::EndLeavers() {
  std::vector<Dispatcher::Ended> ended = dispatcher_.TakeEnded();
  // Telling the owners of a group takes long enough to give the device its next work first.
  if (ended.size() > 1) dispatcher_.Dispatch();
  for (auto& [id, outcome, starts_over, spoiled_group, on_device] : ended) {
    Job& job = *jobs_.at(id);
    if (spins_) AdaptSpinTime(outcome.timings);
    if (outcome.splitting == Splitting::kUnsplittable) job.request.may_split = false;
    if (spoiled_group) job.request.may_join = false;
    starts_over ? StartOver(job, on_device) : Conclude(job, std::move(outcome));
  }
  return !ended.empty();
}

// A client first takes the pieces of the result that it was sent, since the next ones replace them.
void Scheduler::StartOver(Job& job, Duration on_device) {
  job.on_device = on_device;
  job.dispatched = false;
  const auto resume = [this, id = job.id] {
    PostForJob(id, [this](Job& same) { CheckInputs(same); });
  };
  const BufferPtr lent = job.request.lent();
  lent ? PortOf(lent)->WhenCaughtUp(resume) : resume();
}

void Scheduler::StopAll(const Error& cause) {
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const std::shared_ptr<Job> job = next->second;
    Stop(*job, cause);  // Others may leave with it.
    next = jobs_.upper_bound(job->id);
  }
}

// Its owner hears at once, though its steps in flight go on using its memory; unless that is the
// owner's too.
void Scheduler::Stop(Job& job, const Error& cause) {
  if (job.saving) return;
  if (!job.dispatched) {
    End(job, {cause, {.queued = clock_.Now() - job.submitted}});
    return;
  }
  const JobId id = job.id;
  const Timings timings = dispatcher_.Stop(id, cause);
  EndLeavers();
  if (!jobs_.contains(id) || !job.done || job.saving) return;
  if (std::ranges::any_of(job.request.outputs, &Buffer::in_region)) return;
  for (const BufferPtr& output : job.request.outputs) output->Settle(cause);
  std::exchange(job.done, nullptr)({cause, timings});
}

// The job has left the device.
void Scheduler::Conclude(Job& job, JobOutcome outcome) {
  for (const auto* buffers : {&job.request.inputs, &job.request.outputs}) {
    for (const BufferPtr& buffer : *buffers) {
      if (buffer && buffer->damage()) outcome.error = buffer->damage();
    }
  }
  Receipts awaited;
  for (const BufferPtr& input : job.request.inputs) {  // A file may have changed since admission.
    if (Receipt verdict = input ? input->Verify() : nullptr) awaited.push_back(std::move(verdict));
  }
  if (outcome.error || !job.done || (!job.request.save && awaited.empty())) {
    End(job, std::move(outcome));
    return;
  }
  job.dispatched = false;
  job.saving = true;
  for (const BufferPtr& output : job.request.outputs) {
    if (!job.request.save || output->file() == nullptr) continue;
    write_backs_.Start(output, [copy = awaited.emplace_back(std::make_shared<Settlement>())](
                                   const std::optional<Error>& failure) { copy->Settle(failure); });
  }
  const auto end = [this, id = job.id, outcome](const std::optional<Error>& failure) {
    PostForJob(id, [this, ended = JobOutcome{failure, outcome.timings, outcome.splitting,
                                             outcome.info}](Job& same) { End(same, ended); });
  };
  WhenAllSettled(awaited, [end, save = std::exchange(job.request.save, nullptr),
                           timings = outcome.timings](const std::optional<Error>& failure) {
    failure || !save ? end(failure) : WhenAllSettled({save(timings)}, end);
  });
}

void Scheduler::End(Job& job, JobOutcome outcome) {
  const JobDone done = std::exchange(job.done, nullptr);
  for (const BufferPtr& output : job.request.outputs) {
    if (done) output->Settle(outcome.error);
  }

  Relend(job, job.request.priority, std::nullopt);
  // The message that brought the job may still hold it, so it is emptied by hand.
  for (const BufferPtr& output : job.request.outputs) producers_.erase(output.get());
  for (const std::string& session : job.sponsors) DropSponsor(job, session);
  job.on_cancel.reset();
  job.deadline = {};
  job.request = {};
  job.place = {};
  const JobId id = job.id;
  jobs_.erase(id);
  if (done) done(std::move(outcome));
}

}  // namespace gemm
