#include "server/jobs/fair_share.h"

#include <algorithm>
#include <tuple>

namespace gemm {
namespace {

using namespace std::chrono_literals;

// Flows this close to each other run side by side; a starved priority runs this long at a time.
constexpr Duration kBurst = 10ms;
// The most time that anyone is owed, so that making up for a wait does not shut out the others.
constexpr Duration kMostOwed = 100ms;
// What a lower priority may owe for steps that ran past its burst.
constexpr Duration kMostDebt = 500ms;
constexpr int kPriorityRatio = 8;

}  // namespace

template <class Body>
Body& FairShare::Group<Body>::Join(const std::string& name) {
  Member& member = members[name];
  if (member.jobs++ == 0) member.time = std::max(member.time, fair_time);
  ++jobs;
  return member.body;
}

template <class Body>
void FairShare::Group<Body>::Leave(const std::string& name) {
  const auto member = members.find(name);
  if (--member->second.jobs == 0 && member->second.time <= fair_time) members.erase(member);
  if (--jobs == 0) *this = {};
}

template <class Body>
Body& FairShare::Group<Body>::Charge(const std::string& name, Duration time) {
  Member& charged = members.at(name);
  charged.time += time;
  Duration least = Duration::max();
  Duration most = Duration::min();
  int active = 0;
  for (const auto& [ignored, member] : members) {
    if (member.jobs == 0) continue;
    least = std::min(least, member.time);
    most = std::max(most, member.time);
    ++active;
  }
  fair_time = std::clamp(fair_time + (time / std::max(active, 1)), least, most);
  std::erase_if(members, [this](const auto& entry) {
    return entry.second.jobs == 0 && entry.second.time <= fair_time;
  });
  for (auto& [ignored, member] : members)
    member.time = std::max(member.time, fair_time - kMostOwed);
  return charged.body;
}

template <class Body>
auto FairShare::Group<Body>::Order() const -> std::vector<typename Members::const_pointer> {
  std::vector<typename Members::const_pointer> order;
  for (const auto& entry : members) {
    if (entry.second.jobs > 0) order.push_back(&entry);
  }
  std::ranges::sort(order, {},
                    [](const auto* entry) { return std::tie(entry->second.time, entry->first); });
  return order;
}

bool FairShare::Turn::YieldsTo(const Turn& earlier) const {
  if (priority != earlier.priority) return true;
  return caller != earlier.caller ? caller_time > earlier.caller_time + kBurst
                                  : session_time > earlier.session_time + kBurst;
}

FairShare::Flow& FairShare::FlowOf(const FlowKey& key) {
  return LevelOf(key).callers.members.at(key.owner.caller).body.members.at(key.owner.session).body;
}

const FairShare::Flow* FairShare::Add(const FlowKey& key, JobId job) {
  Flow& flow = LevelOf(key).callers.Join(key.owner.caller).Join(key.owner.session);
  flow.queued.insert(job);
  return &flow;
}

void FairShare::Start(const FlowKey& key, JobId job) {
  Flow& flow = FlowOf(key);
  flow.started.insert(flow.queued.extract(job));
}

void FairShare::Remove(const FlowKey& key, JobId job) {
  Flow& flow = FlowOf(key);
  flow.started.erase(job);
  flow.queued.erase(job);
  auto& callers = LevelOf(key).callers;
  callers.members.at(key.owner.caller).body.Leave(key.owner.session);
  callers.Leave(key.owner.caller);
}

void FairShare::Charge(const FlowKey& key, Duration time) {
  Level& own = LevelOf(key);
  own.callers.Charge(key.owner.caller, time).Charge(key.owner.session, time);

  const auto rank = static_cast<size_t>(key.priority);
  const bool contested = std::any_of(levels_.begin() + rank + 1, levels_.end(),
                                     [](const Level& level) { return level.callers.jobs > 0; });
  own.credit = contested ? std::max(own.credit - time, -kMostDebt) : Duration::zero();
  if (own.credit <= Duration::zero()) own.due = false;
  for (size_t lower = rank; lower-- > 0;) {
    time /= kPriorityRatio;
    Level& level = levels_[lower];
    if (level.callers.jobs == 0) continue;
    level.credit = std::min(level.credit + time, kMostOwed);
    if (level.credit >= kBurst) level.due = true;
  }
}

std::vector<FairShare::Turn> FairShare::Order() const {
  std::vector<Turn> turns;
  const auto add = [&](Priority priority, const Level& level) {
    for (const auto* caller : level.callers.Order()) {
      for (const auto* session : caller->second.body.Order()) {
        turns.push_back({&session->second.body, priority, &caller->first, caller->second.time,
                         session->second.time});
      }
    }
  };
  for (const bool due : {true, false}) {
    for (size_t rank = levels_.size(); rank-- > 0;) {
      if (levels_[rank].due == due) add(static_cast<Priority>(rank), levels_[rank]);
    }
  }
  return turns;
}

}  // namespace gemm
