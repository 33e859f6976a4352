// Admission, the queue, and the choice of whose step runs next.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "common/task_queue.h"
#include "server/jobs/job.h"
#include "server/store/budget.h"
#include "server/store/store.h"

namespace gemm {

/// One thread owns all scheduling state; the public calls only post messages to it, so they are
/// thread-safe and never block.
///
/// Jobs start in the order of submission, once their inputs are ready and a device has a free lane
/// and all the memory that they need. Until then they hold neither.
class Scheduler {
 public:
  Scheduler(Devices devices, Store& store, int64_t max_jobs);

  /// Cancels all jobs, and waits until they have ended.
  ~Scheduler();

  /// Takes a place in the queue, or throws kOverloaded. Do this before holding a job's bytes.
  Budget::Share Admit();

  void Submit(Budget::Share place, JobRequest request, JobDone done);

  const Budget& places() const { return places_; }

 private:
  struct Job;
  using JobId = uint64_t;

  // Runs `message` on the scheduler's thread, and then starts whatever can start.
  void Post(std::function<void()> message);
  void PostForJob(JobId id, std::function<void(Job&)> message);

  void Accept(const std::shared_ptr<Job>& job);
  void CheckInputs(Job& job);
  void StartJobs();
  bool TryStart(Job& job);
  void Advance(Job& job);
  void Stop(Job& job, const Error& cause);
  void End(Job& job, const std::optional<Error>& error);

  const Devices devices_;
  Store& store_;
  Budget places_;

  // Touched by the scheduler's thread alone.
  JobId last_id_ = 0;
  std::map<JobId, std::shared_ptr<Job>> jobs_;
  std::set<JobId> runnable_;
  std::vector<std::vector<Lane*>> free_lanes_;
  std::function<void()> when_empty_;  // Set while stopping.

  TaskQueue thread_{1};
};

}  // namespace gemm
