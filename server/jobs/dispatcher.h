// Gives the devices' lanes and memory to the jobs that can run, in the order of their fair shares.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "common/clock.h"
#include "server/engine/run.h"
#include "server/jobs/fair_share.h"
#include "server/jobs/job.h"
#include "server/jobs/placement.h"
#include "server/jobs/write_backs.h"
#include "server/store/store.h"

namespace gemm {

/// For the scheduler's thread.
///
/// A job takes all of its device memory when it starts, and keeps it to its end. It has a lane only
/// while it has steps in flight, so it gives way by being given no more steps.
class Dispatcher {
 public:
  /// A job that has left, and holds nothing on any device.
  struct Ended {
    JobId id = 0;
    JobOutcome outcome;
  };

  Dispatcher(Devices devices, Store& store, Clock& clock, WriteBacks& write_backs, Poster post);

  /// The job's inputs are ready. `request` must stay until the job has left.
  void Add(JobId id, const JobRequest& request, Time submitted);

  /// Follows a change of the request's owner or priority.
  void Refile(JobId id);

  /// Gives it no more steps, and returns its timings so far. It leaves once none is in flight.
  Timings Stop(JobId id, const Error& cause);

  /// Starts and continues what can be. Call it after events, and after TakeEnded has returned any.
  void Dispatch();

  std::vector<Ended> TakeEnded();

 private:
  struct Work {
    JobId id = 0;
    const JobRequest* request = nullptr;
    FlowKey flow{};
    Time submitted{};
    int saves = 0;  // Write-backs that it waits for.
    bool leaving = false;
    std::optional<Error> failure{};  // If it has not started.

    Duration queued{};
    size_t device = 0;
    Lane* lane = nullptr;
    std::unique_ptr<DeviceMemory::Grant> grant{};
    bool keeps_output = false;
    int64_t passing_bytes = 0;  // What it holds, if it passed a job that waited for memory.
    std::optional<Run> run{};
  };
  struct Lanes {
    std::vector<Lane*> free;
    bool urgent_free = true;
    std::vector<Work*> users;
    int started = 0;  // Jobs, paused ones too.
    int64_t passing_bytes = 0;
  };
  // What earlier turns of one pass have claimed on a device.
  struct Claims {
    const FairShare::Turn* leader = nullptr;
    bool lane_wanted = false;
    std::optional<Priority> memory_wanted{};
  };
  using Turn = FairShare::Turn;

  void ChargeUsers();
  void Serve(const Turn& turn);
  bool MayIssue(const Turn& turn, size_t device) const;
  bool HasLane(const Work& work, size_t device) const;
  bool OnUrgentLane(const Work& work) const;
  std::vector<size_t> Candidates(const Work& work) const;
  bool TryStart(const Turn& turn, Work& work);
  bool TryStartOn(size_t device, const Turn& turn, Work& work);
  void Start(Work& work, size_t device, Placement placement);
  void Save(Work& work, const std::vector<BufferPtr>& buffers);
  void Issue(Work& work);
  void Complete(JobId id, int64_t step, const Completion& completion);
  void LeaveIfOver(Work& work);
  Ended Remove(JobId id);
  Timings TimingsOf(const Work& work) const;

  const Devices devices_;
  Store& store_;
  Clock& clock_;
  WriteBacks& write_backs_;
  const Poster post_;
  FairShare shares_;
  std::map<JobId, Work> work_;
  std::vector<JobId> leaving_;
  std::vector<Lanes> lanes_;
  std::vector<Claims> claims_;
  Time charged_until_;
};

}  // namespace gemm
