#include "client/src/cluster/fleet.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <map>
#include <ranges>
#include <utility>

#include "common/base/text.h"
#include "common/os/random.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

Roster RosterOf(const ClientOptions& options, std::shared_ptr<const SessionSettings> settings,
                Roster::LookUp look_up) {
  const char* variable = std::getenv("GEMM_SERVER");
  if (!options.server.empty() || variable == nullptr) {
    return {options.server, std::move(settings), std::move(look_up)};
  }
  return About("GEMM_SERVER", [&] { return Roster(variable, settings, look_up); });
}

}  // namespace

// FNV-1a, and the finaliser of SplitMix64.
uint64_t ScoreOf(std::string_view server, std::string_view name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : Cat(server, " ", name)) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  }
  hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
  hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
  return hash ^ (hash >> 31);
}

// Each client begins with another server, or programs that make one call would all meet.
Fleet::Fleet(const ClientOptions& options, Roster::LookUp look_up)
    : settings_(std::make_shared<SessionSettings>(options)),
      roster_(RosterOf(options, settings_, std::move(look_up))),
      turn_(RandomNumber()) {}

Fleet::Visit::~Visit() {
  --member_->calls;
  if (session()->was_served()) fleet_.served_ = true;
}

// The longer that took to find out, the longer before it is tried again.
void Fleet::Visit::Shun() const {
  const Time now = steady_clock::now();
  member_->shunned_until = now + std::clamp<Duration>(10 * (now - began_), 1s, 60s);
  fleet_.roster_.Doubt();
}

Fleet::SessionPtr Fleet::OnlyOne() {
  const Roster::Members members = roster_.members();
  return members->size() == 1 ? members->front()->session : nullptr;
}

std::vector<Fleet::SessionPtr> Fleet::All() {
  std::vector<SessionPtr> sessions;
  const Roster::Members members = roster_.members();
  for (const Roster::MemberPtr& member : *members) sessions.push_back(member->session);
  return sessions;
}

Fleet::SessionPtr Fleet::HomeOf(std::string_view name) {
  return Highest(name.substr(0, name.find('.')));
}

Fleet::SessionPtr Fleet::Highest(std::string_view text) {
  const auto score = [&](const Roster::MemberPtr& member) { return ScoreOf(member->key, text); };
  return std::ranges::max(*roster_.members(), {}, score)->session;
}

bool Fleet::DeleteElsewhere(std::string_view name, const Session& home, std::string_view home_id,
                            const Deadline& latest) {
  constexpr Duration kPatience = 2s;
  const Roster::Members members = roster_.members();
  if (name.empty() || members->size() == 1) return false;
  const Deadline until = DeadlineAfter(std::min(kPatience, TimeLeft(latest).value_or(kPatience)));
  const auto delete_from = [&](const Roster::MemberPtr& member) {
    const Visit visit(*this, member);
    try {
      const Interruption ends_waiting([&] { return HasPassed(until); });
      const std::shared_ptr<Link> link = member->session->link();
      if (home_id.starts_with(link->boot_id())) return false;  // One daemon, under two addresses.
      return link->Delete(Cat("@", name));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUnavailable && error.code() != ErrorCode::kCancelled) {
        Fail(error.code(), "the name ", Quote(name), " has changed on ", Quote(home.name()),
             ", but an old version may remain on ", Quote(member->session->name()), ": ",
             error.what());
      }
    }
    visit.Shun();
    return false;
  };
  std::vector<std::future<bool>> answers;
  for (const Roster::MemberPtr& member : *members) {
    Session& other = *member->session;
    // One that is down may take long to fail, but its session notices by itself when it is back.
    const bool down = member->shunned_until.load() > steady_clock::now() && !other.LiveLink();
    if (&other != &home && !down) answers.push_back(std::async(delete_from, member));
  }
  bool deleted = false;
  for (std::future<bool>& answer : answers) deleted = answer.get() || deleted;
  return deleted;
}

std::vector<Roster::MemberPtr> Fleet::Ranked(Preference preference) {
  const Roster::Members members = roster_.members();
  const bool spreads = preference == Preference::kLeastBusy;
  const Time now = steady_clock::now();
  std::vector<Roster::MemberPtr> well;
  std::vector<Roster::MemberPtr> shunned;
  for (const Roster::MemberPtr& member : *members) {
    (member->shunned_until.load() > now ? shunned : well).push_back(member);
  }
  // Only those that are well take turns, or the one after a dead one would have two.
  const size_t turn = spreads ? turn_++ : turn_.load();
  std::multimap<int, Roster::MemberPtr> by_cost;
  for (size_t i = 0; i < well.size(); ++i) {
    const Roster::MemberPtr& member = well[(turn + i) % well.size()];
    const int other_than_before = member.get() == keeper_ ? 0 : 1;
    by_cost.emplace(spreads ? member->calls.load() : other_than_before, member);
  }
  const auto cheapest_first = std::views::values(by_cost);
  std::vector<Roster::MemberPtr> ranked(cheapest_first.begin(), cheapest_first.end());
  ranked.insert(ranked.end(), shunned.begin(), shunned.end());
  return ranked;
}

}  // namespace gemm
