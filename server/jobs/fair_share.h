// Whose turn it is: by priority, then by the device time that callers and their sessions have had.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/os/clock.h"
#include "server/jobs/job.h"

namespace gemm {

/// The jobs of one owner at one priority are a flow.
struct FlowKey {
  Priority priority = Priority::kNormal;
  Owner owner{};
};

/// Pure bookkeeping, for one thread.
///
/// A higher priority goes first. While it runs, each lower one that has jobs earns an eighth of
/// that time for each level between them, and goes first whenever it has earned a burst. Within a
/// priority, the caller that has had the least time goes first, and so within a caller the session.
/// Nobody saves up time by being idle.
class FairShare {
 public:
  struct Flow {
    std::set<JobId> started;
    std::set<JobId> queued;
  };

  /// Valid until the next call other than Start.
  struct Turn {
    const Flow* flow = nullptr;
    Priority priority = Priority::kNormal;
    const std::string* caller = nullptr;
    Duration caller_time{};
    Duration session_time{};

    /// Whether it should stand back while `earlier` uses the same device.
    bool YieldsTo(const Turn& earlier) const;
  };

  /// The flow stays where it is for as long as it has jobs.
  const Flow* Add(const FlowKey& key, JobId job);
  void Start(const FlowKey& key, JobId job);
  void Remove(const FlowKey& key, JobId job);

  /// The flow, which has a job, has used a device for `time`.
  void Charge(const FlowKey& key, Duration time);

  /// The flows that have jobs, the most deserving first.
  std::vector<Turn> Order() const;

 private:
  // Members that share time equally. One without jobs is kept only while it is in debt.
  template <class Body>
  struct Group {
    struct Member {
      Duration time{};
      int64_t jobs = 0;
      Body body{};
    };
    using Members = std::map<std::string, Member>;

    Body& Join(const std::string& name);
    void Leave(const std::string& name);
    Body& Charge(const std::string& name, Duration time);
    std::vector<typename Members::const_pointer> Order() const;

    Members members;
    int64_t jobs = 0;
    Duration fair_time{};  // What each would have had, if all had been served at once.
  };
  struct Level {
    Group<Group<Flow>> callers;
    Duration credit{};
    bool due = false;
  };

  Level& LevelOf(const FlowKey& key) { return levels_.at(static_cast<size_t>(key.priority)); }
  Flow& FlowOf(const FlowKey& key);

  std::array<Level, 3> levels_;
};

}  // namespace gemm
