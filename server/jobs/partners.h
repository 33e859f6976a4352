// The waiting jobs that could be joined, filed so that a group is found without a search.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "server/jobs/fair_share.h"
#include "server/jobs/join.h"

namespace gemm {

/// Pure bookkeeping, for one thread.
class Partners {
 public:
  using Flow = FairShare::Flow;
  using Turn = FairShare::Turn;

  /// Remove takes what Add was given.
  void Add(const WayToJoin& way, const Flow* flow, JobId job);
  void Remove(const WayToJoin& way, const Flow* flow, JobId job);

  /// Whether more jobs wait with `key` than one group of `most_bytes` takes.
  bool Overflows(const JoinKey& key, int64_t most_bytes) const;

  /// Jobs with `key` that own at most `most_bytes` together, the oldest of each flow first. The
  /// flow of `leader` comes first, and then those in `order` that need not yield to it. A flow
  /// gives no job after one that is not `usable`.
  std::vector<JobId> Find(const JoinKey& key, const Turn& leader, std::span<const Turn> order,
                          int64_t most_bytes, const std::function<bool(JobId)>& usable) const;

 private:
  struct Waiting {
    std::map<const Flow*, std::map<JobId, int64_t>> own_bytes;
    int64_t jobs = 0;
    int64_t bytes = 0;
  };

  std::map<JoinKey, Waiting> waiting_;
};

}  // namespace gemm
