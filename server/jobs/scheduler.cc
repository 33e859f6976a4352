#include "server/jobs/scheduler.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

#include "common/text.h"
#include "server/engine/run.h"
#include "server/jobs/placement.h"

namespace gemm {

struct Scheduler::Job {
  JobId id = 0;
  Budget::Share place;
  JobRequest request;
  JobDone done;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  std::chrono::steady_clock::time_point submitted = std::chrono::steady_clock::now();

  // While it runs.
  std::chrono::nanoseconds queued{};
  size_t device = 0;
  Lane* lane = nullptr;
  std::unique_ptr<DeviceMemory::Grant> grant;
  std::optional<Run> run;
};

Scheduler::Scheduler(Devices devices, Store& store, int64_t max_jobs)
    : devices_(devices), store_(store), places_(max_jobs) {
  for (const auto& device : devices) {
    std::vector<Lane*>& lanes = free_lanes_.emplace_back();
    for (int i = 0; i < device->lane_count(); ++i) lanes.push_back(&device->lane(i));
  }
}

Scheduler::~Scheduler() {
  std::promise<void> empty;
  Post([&] {
    when_empty_ = [&] { empty.set_value(); };
    const Error cause(ErrorCode::kUnavailable, "the daemon is stopping");
    for (auto next = jobs_.begin(); next != jobs_.end();) Stop(*(next++)->second, cause);
  });
  empty.get_future().wait();
  thread_.Close();
}

Budget::Share Scheduler::Admit() {
  std::optional<Budget::Share> place = places_.TryTake(1);
  if (!place) {
    Fail(ErrorCode::kOverloaded, "the daemon's queue is full: its --max-jobs is ", places_.limit());
  }
  return std::move(*place);
}

void Scheduler::Submit(Budget::Share place, JobRequest request, JobDone done) {
  auto job = std::make_shared<Job>();
  job->place = std::move(place);
  job->request = std::move(request);
  job->done = std::move(done);
  Post([this, job = std::move(job)] { Accept(job); });
}

void Scheduler::Post(std::function<void()> message) {
  thread_.Post([this, message = std::move(message)] {
    message();
    StartJobs();
    if (when_empty_ && jobs_.empty()) std::exchange(when_empty_, nullptr)();
  });
}

void Scheduler::PostForJob(JobId id, std::function<void(Job&)> message) {
  Post([this, id, message = std::move(message)] {
    if (const auto found = jobs_.find(id); found != jobs_.end()) message(*found->second);
  });
}

void Scheduler::Accept(const std::shared_ptr<Job>& job) {
  const JobId id = job->id = ++last_id_;
  jobs_.emplace(id, job);
  job->on_cancel.emplace(job->request.cancel, [this, id] {
    PostForJob(id, [this](Job& same) {
      Stop(same, Error(ErrorCode::kCancelled, "the job was cancelled"));
    });
  });
  CheckInputs(*job);
}

// Makes the job runnable, fails it, or comes back when the first pending input has settled.
void Scheduler::CheckInputs(Job& job) {
  for (const Input input : kInputs) {
    const BufferPtr& buffer = job.request.inputs[input];
    const Buffer::State state = buffer ? buffer->state() : Buffer::State::kReady;
    if (state == Buffer::State::kFailed) {
      End(job, Error(ErrorCode::kDependencyFailed,
                     Cat(kInputNames[input],
                         ": the product that was to fill it failed: ", buffer->failure().what())));
      return;
    }
    if (state == Buffer::State::kPending) {
      buffer->WhenSettled(
          [this, id = job.id] { PostForJob(id, [this](Job& same) { CheckInputs(same); }); });
      return;
    }
  }
  runnable_.insert(job.id);
}

// Nothing overtakes the oldest runnable job, so one that needs much memory cannot starve.
void Scheduler::StartJobs() {
  while (!runnable_.empty()) {
    Job& job = *jobs_.at(*runnable_.begin());
    try {
      if (!TryStart(job)) return;
    } catch (const std::exception&) {
      End(job, CurrentError());
      continue;
    }
    runnable_.erase(job.id);
    Advance(job);
  }
}

bool Scheduler::TryStart(Job& job) {
  // First the device that holds most of its inputs, then the least loaded.
  std::vector<std::tuple<int64_t, int64_t, size_t>> candidates;
  for (size_t device = 0; device < devices_.size(); ++device) {
    if (free_lanes_[device].empty()) continue;
    candidates.emplace_back(-ResidentBytes(job.request, store_.device(device)),
                            -std::ssize(free_lanes_[device]), device);
  }
  std::ranges::sort(candidates);

  for (const auto& [resident, load, device] : candidates) {
    std::optional<Placement> placement =
        TryPlace(job.request, devices_[device]->traits(), store_.device(device));
    if (!placement) continue;
    job.run.emplace(placement->tiling, placement->addresses, *free_lanes_[device].back(),
                    [this, id = job.id](int64_t step, Completion completion) {
                      PostForJob(id, [this, step, completion = std::move(completion)](Job& same) {
                        same.run->Complete(step, completion);
                        Advance(same);
                      });
                    });
    job.queued = std::chrono::steady_clock::now() - job.submitted;
    job.grant = std::move(placement->grant);
    job.device = device;
    job.lane = free_lanes_[device].back();
    free_lanes_[device].pop_back();
    return true;
  }
  return false;
}

void Scheduler::Advance(Job& job) {
  while (job.run->Issue()) {
  }
  if (job.run->over()) End(job, std::optional(job.run->error()));
}

// A running job ends only when its steps in flight have, since they still use its memory.
void Scheduler::Stop(Job& job, const Error& cause) {
  if (job.run) {
    job.run->Stop(cause);
  } else {
    End(job, cause);
  }
}

void Scheduler::End(Job& job, const std::optional<Error>& error) {
  JobOutcome outcome{error, job.run ? job.run->timings() : Timings{}};
  outcome.timings.queued = job.queued;
  if (job.run) {
    if (!error) job.grant->KeepReplicas();
    free_lanes_[job.device].push_back(job.lane);
  }
  job.request.output->Settle(error);

  // The message that brought the job may still hold it, so it is emptied by hand.
  const JobDone done = std::move(job.done);
  job.on_cancel.reset();
  job.grant.reset();
  job.request = {};
  job.place = {};
  const JobId id = job.id;
  runnable_.erase(id);
  jobs_.erase(id);
  done(std::move(outcome));
}

}  // namespace gemm
