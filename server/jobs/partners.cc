#include "server/jobs/partners.h"

#include <algorithm>

namespace gemm {

void Partners::Add(const WayToJoin& way, const Flow* flow, JobId job) {
  Waiting& waiting = waiting_[way.key];
  waiting.own_bytes[flow].emplace(job, way.own_bytes);
  ++waiting.jobs;
  waiting.bytes += way.own_bytes;
}

void Partners::Remove(const WayToJoin& way, const Flow* flow, JobId job) {
  const auto found = waiting_.find(way.key);
  Waiting& waiting = found->second;
  const auto of_flow = waiting.own_bytes.find(flow);
  of_flow->second.erase(job);
  if (of_flow->second.empty()) waiting.own_bytes.erase(of_flow);
  waiting.bytes -= way.own_bytes;
  if (--waiting.jobs == 0) waiting_.erase(found);
}

bool Partners::Overflows(const JoinKey& key, int64_t most_bytes) const {
  const Waiting& waiting = waiting_.at(key);
  return waiting.jobs > kMostMembers || waiting.bytes > most_bytes;
}

std::vector<JobId> Partners::Find(const JoinKey& key, const Turn& leader,
                                  std::span<const Turn> order, int64_t most_bytes,
                                  const std::function<bool(JobId)>& usable) const {
  const Waiting& waiting = waiting_.at(key);
  std::vector<JobId> group;
  const auto take_from = [&](const Flow* flow) {
    const auto found = waiting.own_bytes.find(flow);
    if (found == waiting.own_bytes.end()) return;
    for (const auto& [job, bytes] : found->second) {
      if (std::ssize(group) == kMostMembers || bytes > most_bytes || !usable(job)) return;
      group.push_back(job);
      most_bytes -= bytes;
    }
  };
  take_from(leader.flow);
  if (group.empty()) return group;
  for (const Turn& turn : order) {
    if (std::ssize(group) == std::min(waiting.jobs, kMostMembers)) break;
    if (turn.flow != leader.flow && !turn.YieldsTo(leader)) take_from(turn.flow);
  }
  return group;
}

}  // namespace gemm
