// A job's life: admission, waiting for its inputs, its deadline, and its one end.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/os/clock.h"
#include "common/os/task_queue.h"
#include "server/jobs/dispatcher.h"
#include "server/jobs/job.h"
#include "server/jobs/write_backs.h"
#include "server/store/budget.h"
#include "server/store/store.h"

namespace gemm {

/// One thread owns all scheduling state; the public calls only post messages to it, so they are
/// thread-safe and never block.
///
/// A job goes to the Dispatcher once its inputs are ready, and until then holds nothing on a
/// device. The jobs that it waits for take on its priority, if that is higher, for as long as it
/// waits.
///
/// A job uses the share of its first sponsor that has a client: the session that submitted it, or
/// one that waits for it. A caller's other jobs have one share together, or else a new session for
/// each job would get a share for each.
class Scheduler {
 public:
  /// If jobs have timeouts or lent matrices, close `clock` before destroying this.
  Scheduler(Devices devices, Store& store, Clock& clock, int64_t max_jobs);

  /// Cancels all jobs, and waits until they have ended.
  ~Scheduler();

  /// Takes a place in the queue, or throws kOverloaded. Do this before holding a job's bytes.
  Budget::Share Admit(const std::string& caller);

  void Submit(Budget::Share place, JobRequest request, JobDone done);

  /// Ends the jobs that have been submitted so far, with `cause`.
  void FailAll(const Error& cause);

  /// Calls `done`, on the scheduler's thread, when the ready `buffer` can be read on the host.
  void BringToHost(BufferPtr buffer, WriteBacks::Done done);

  /// A session has gained or lost a stream. It has a client while it has any.
  void CountStream(std::string session, int change);

  /// `session` waits for the job that fills `output`, and so for the jobs that this one waits for.
  void Sponsor(std::weak_ptr<const Buffer> output, std::string session);

  /// Cancels the jobs that fill `outputs`, in that order, except those that others still wait for.
  void CancelUnlessAwaited(std::vector<std::weak_ptr<const Buffer>> outputs);

  std::map<std::string, Duration> DeviceTimeByCaller() const { return dispatcher_.TimeByCaller(); }
  const Budget& places() const { return places_; }

 private:
  struct Job;

  // Runs `message` on the scheduler's thread, and soon after starts whatever can start.
  void Post(std::function<void()> message);
  void DispatchSoon();
  void PostForJob(JobId id, std::function<void(Job&)> message);
  Poster poster();

  void Accept(const std::shared_ptr<Job>& job);
  void AddSponsor(const Buffer* output, const std::string& session);
  void DropSponsor(const Job& job, const std::string& session);
  void Reassign(Job& job);
  void Relend(const Job& job, std::optional<Priority> from, std::optional<Priority> to);
  void CheckInputs(Job& job);
  void Dispatch();
  bool EndLeavers();
  void StartOver(Job& job, Duration on_device);
  void StopAll(const Error& cause);
  void Stop(Job& job, const Error& cause);
  void Conclude(Job& job, JobOutcome outcome);
  void End(Job& job, JobOutcome outcome);

  Clock& clock_;
  const bool spins_;  // A device that computes on the host needs every core.
  Budget places_;

  // Touched by the scheduler's thread alone.
  WriteBacks write_backs_;
  Dispatcher dispatcher_;
  JobId last_id_ = 0;
  std::map<JobId, std::shared_ptr<Job>> jobs_;
  std::map<const Buffer*, Job*> producers_;
  std::map<std::string, int> streams_;                // Of each session that has any.
  std::map<std::string, std::set<JobId>> sponsored_;  // The jobs that each session sponsors.
  bool dispatch_posted_ = false;
  std::function<void()> when_empty_;  // Set while stopping.

  TaskQueue thread_;
};

}  // namespace gemm
