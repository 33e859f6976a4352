// Gives the devices' lanes and memory to the jobs that can run, in the order of their fair shares.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "common/os/clock.h"
#include "common/os/task_queue.h"
#include "server/engine/run.h"
#include "server/jobs/fair_share.h"
#include "server/jobs/group_placement.h"
#include "server/jobs/job.h"
#include "server/jobs/partners.h"
#include "server/jobs/placement.h"
#include "server/jobs/write_backs.h"
#include "server/store/store.h"

namespace gemm {

/// For the scheduler's thread.
///
/// A job takes all of its device memory when it starts, and keeps it to its end. It has a lane only
/// while it has steps in flight, so it gives way by being given no more steps. One whose client
/// stops answering for its pieces leaves, and can be added again to start over. So does one whose
/// factors turn out not to fit in planes, and so do the members of a group that the data of one of
/// them fails.
///
/// A small job that starts takes along the waiting ones that it can be joined with. They are one
/// task on the device, which gets steps in the turn of any of them and is paid for by all.
class Dispatcher {
 public:
  /// A job that has left, and holds nothing on any device.
  struct Ended {
    JobId id = 0;
    JobOutcome outcome;
    bool starts_over = false;    ///< Its outcome's error is then void.
    bool spoiled_group = false;  ///< Some member's data has failed the group that it was in.
    Duration on_device{};        ///< How long it has held device memory, over all of its starts.
  };

  /// The least that a job waits for its client. One that has been on a device for long waits
  /// longer, since it has more to lose, and so a client that stalls again and again still gets its
  /// result.
  static constexpr std::chrono::seconds kLeastPatience{2};

  Dispatcher(Devices devices, Store& store, Clock& clock, WriteBacks& write_backs, Poster post);

  /// The job's inputs are ready. `request` must stay until the job has left. `on_device` is as it
  /// was when the job last left.
  void Add(JobId id, const JobRequest& request, Time submitted, Duration on_device);

  /// Follows a change of the request's owner or priority.
  void Refile(JobId id);

  /// Gives it no more steps, and returns its timings so far. It leaves once none is in flight.
  /// A member of a group leaves with the others, whose steps go on.
  Timings Stop(JobId id, const Error& cause);

  /// Starts and continues what can be. Call it after events, and after TakeEnded has returned any.
  void Dispatch();

  std::vector<Ended> TakeEnded();

  /// The device time that each has had in this run. For any thread.
  std::map<std::string, Duration> TimeByCaller() const;

  /// Whether it will post anything more, though no job is left.
  bool is_allocating() const { return !growing_.empty(); }

 private:
  struct Task;
  struct Work {
    JobId id = 0;
    const JobRequest* request = nullptr;
    FlowKey key{};
    const FairShare::Flow* flow = nullptr;
    Time submitted{};
    Duration on_device_before{};
    std::vector<WayToJoin> ways{};  // Under which it is among partners_.
    int awaited = 0;                // Write-backs and allocations.
    std::optional<Error> failure{};

    Task* task = nullptr;
    Duration queued{};
    int64_t weight = 1;  // Its part in what the task pays.

    // For one that has started.
    Duration OnDeviceAt(Time time) const { return on_device_before + (time - submitted - queued); }
  };
  // One job, or a group of joined ones, that has started.
  struct Task {
    std::vector<Work*> members;
    int64_t wanted_by = 0;  // Members that have not been stopped.
    int64_t weight = 0;
    std::optional<JoinKey> shares_much{};
    Duration unpaid{};
    bool leaving = false;

    size_t device = 0;
    Lane* lane = nullptr;
    std::unique_ptr<DeviceMemory::Grant> grant{};
    std::unique_ptr<DeviceMemory::Grant> block{};
    std::vector<BufferPtr> kept{};
    Splitting splitting = Splitting::kNone;
    int64_t passing_bytes = 0;  // What it holds, if it passed a job that waited for memory.
    std::optional<Run> run{};
    Time last_event{};
    Clock::Alarm watch{};  // If a client has lent it a matrix.
    bool starts_over = false;
    bool spoiled_group = false;
  };
  // The jobs that are to start, and what they got.
  struct Attempt {
    std::vector<Work*> members{};
    GroupAttempt memory{};
    std::optional<JoinKey> key{};  // If they are a group.
  };
  struct Lanes {
    std::vector<Lane*> free;
    bool urgent_free = true;
    std::vector<Task*> users;
    int started = 0;  // Tasks, paused ones too.
    int64_t passing_bytes = 0;
  };
  // What earlier turns of one pass have claimed on a device.
  struct Claims {
    const FairShare::Turn* leader = nullptr;
    bool lane_wanted = false;
    std::optional<Priority> memory_wanted{};
  };
  using Turn = FairShare::Turn;

  void File(Work& work);
  void StopSeekingPartners(Work& work);
  void ChargeUsers();
  void Pay(Task& task);
  void Serve(const Turn& turn);
  void Continue(const Turn& turn, Task& task);
  bool MayIssue(const Turn& turn, size_t device) const;
  bool HasFreeLane(const Turn& turn, size_t device) const;
  bool OnUrgentLane(const Task& task) const;
  std::vector<size_t> Candidates(const Work& work) const;
  bool WaitsForNextGroup(const Work& work, size_t device) const;
  bool TryStart(const Turn& turn, Work& work);
  bool TryStartOn(size_t device, const Turn& turn, Work& work);
  std::optional<Attempt> TryJoin(size_t device, const Turn& turn, const Work& work,
                                 const Claim& claim);
  Task& Start(size_t device, Attempt attempt);
  void Prepare(Work& work, DeviceMemory::Preparation first, const std::optional<JoinKey>& group);
  void EndWait(JobId id, const std::optional<Error>& error);
  void WatchForStall(JobId id);
  void Issue(const Turn& turn, Task& task);
  void Changed(Task& task);
  void LeaveIfOver(Task& task);
  void Release(Task& task);
  Timings TimingsOf(const Work& work) const;

  const Devices devices_;
  Store& store_;
  Clock& clock_;
  WriteBacks& write_backs_;
  const Poster post_;
  FairShare shares_;
  mutable std::mutex times_mutex_;  // Guards time_by_caller_.
  std::map<std::string, Duration> time_by_caller_;
  Partners partners_;
  std::map<JobId, Work> work_;
  std::map<JobId, Task> tasks_;  // By their first members.
  std::vector<JobId> leaving_;   // Jobs that never started, and the first members of tasks.
  std::vector<Lanes> lanes_;
  std::vector<FairShare::Turn> order_;  // Of the current pass, like claims_.
  std::vector<Claims> claims_;
  Time charged_until_;
  // The jobs whose memory is being allocated, with its key if that is for a group.
  std::map<JobId, std::optional<JoinKey>> growing_;
  TaskQueue allocating_{2};  // Freeing waits for all that the device has begun.
};

}  // namespace gemm
