#include "client/src/fleet.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <map>
#include <random>
#include <ranges>
#include <utility>

#include "client/src/interruption.h"
#include "common/base/text.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using Member = Roster::Member;

Roster RosterOf(const ClientOptions& options, std::shared_ptr<const SessionSettings> settings,
                Roster::LookUp look_up) {
  const char* variable = std::getenv("GEMM_SERVER");
  if (!options.server.empty() || variable == nullptr) {
    return {options.server, std::move(settings), std::move(look_up)};
  }
  return About("GEMM_SERVER", [&] { return Roster(variable, settings, look_up); });
}

// The reasons why servers could not take a call.
class Failures {
 public:
  // Throws `error` if it would be the same on any server.
  void Add(const Error& error, const Session& session) {
    constexpr int kMostTold = 3;
    const auto* const found = std::ranges::find(kCodes, error.code());
    if (found == kCodes.end()) throw Error(error);
    code_ = std::max(code_, found);
    if (++count_ > kMostTold) return;
    const std::string name = Quote(session.name());
    const bool named = std::string_view(error.what()).find(name) != std::string_view::npos;
    text_ += Cat(count_ > 1 ? "; " : "", named ? "" : name + ": ", error.what());
  }
  bool empty() const { return count_ == 0; }
  [[noreturn]] void Throw(std::string_view lead) const { Fail(*code_, lead, ": ", text_); }

 private:
  // The more hope there is in trying again, the later.
  static constexpr std::array kCodes = {ErrorCode::kTooLarge, ErrorCode::kUnavailable,
                                        ErrorCode::kOverloaded};

  const ErrorCode* code_ = kCodes.data();
  int count_ = 0;
  std::string text_;
};

// One call on one server, which is put last for a while if the call finds it unavailable.
class Visit {
 public:
  explicit Visit(Member& member) : member_(member) { ++member_.calls; }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { --member_.calls; }

  // The longer that took to find out, the longer before it is tried again.
  void Shun() const {
    const Time now = steady_clock::now();
    member_.shunned_until = now + std::clamp<Duration>(10 * (now - began_), 1s, 60s);
  }

 private:
  Member& member_;
  const Time began_ = steady_clock::now();
};

// Two sessions may lead to one daemon, by different addresses.
bool Holds(Session& session, const RemoteMatrix& matrix) {
  try {
    session.Call([&](Link& link) { return link.GetMatrix(matrix.id()); });
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kServerRestarted) throw;
    return false;
  }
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
      turn_(std::random_device()()) {}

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
    const Visit visit(*member);
    try {
      const Interruption ends_connecting([&] { return TimeLeft(until) == 0s; });
      const std::shared_ptr<Link> link = member->session->link();
      if (home_id.starts_with(link->boot_id())) return false;  // One daemon, under two addresses.
      std::future<bool> existed = link->StartDelete(Cat("@", name));
      if (AwaitFuture(existed, until)) return existed.get();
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

Fleet::SessionPtr Fleet::HolderOf(const RemoteMatrix& matrix) {
  if (&matrix.session().settings() == settings_.get()) return matrix.shared_session();
  if (const Roster::Members members = roster_.members(); members->size() == 1) {
    return members->front()->session;
  }
  return Search([&](Link& link) { link.GetMatrix(matrix.id()); });  // It is another client's.
}

Fleet::SessionPtr Fleet::OnlyFor(const PerInput<RemoteMatrix*>& stored,
                                 const MultiplyOptions& options) {
  SessionPtr only = options.name.empty() ? nullptr : HomeOf(options.name);
  std::string reason = only ? Cat("the name ", Quote(options.name), " belongs") : "";
  for (const Input input : kInputs) {
    if (stored[input] == nullptr) continue;
    SessionPtr holder = HolderOf(*stored[input]);
    if (!only) {
      only = std::move(holder);
      reason = Cat(kInputNames[input], " is");
    } else if (holder != only && !Holds(*only, *stored[input])) {
      Refuse("a product cannot span different servers: ", reason, " on ", Quote(only->name()),
             ", and ", kInputNames[input], " is on ", Quote(holder->name()),
             "; names that agree up to a '.', as net.w1 and net.w2 do, are on one server");
    }
  }
  // Or a repeat could go to another server, and make another job.
  return !only && !options.request_id.empty() ? Highest(options.request_id) : only;
}

Fleet::SessionPtr Fleet::Search(const std::function<void(Link&)>& ask) {
  const std::vector<Roster::MemberPtr> members = Ranked(Preference::kSameAsBefore);
  if (members.size() == 1) {
    members.front()->session->Call(ask);
    return members.front()->session;
  }
  Failures failures;
  std::optional<Error> unknown;
  for (const Roster::MemberPtr& member : members) {
    const Visit visit(*member);
    try {
      ask(*member->session->link());
      return member->session;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kServerRestarted) {
        unknown = error;
      } else {
        failures.Add(error, *member->session);
        visit.Shun();
      }
    }
  }
  if (!failures.empty()) failures.Throw("it is on none of the servers that can be reached");
  throw Error(unknown.value());
}

void Fleet::Try(const Route& route, std::optional<Duration> timeout, const Attempt& attempt) {
  SessionPtr only = route.only;
  if (!only) {
    const Roster::Members members = roster_.members();
    if (members->size() == 1) only = members->front()->session;
  }
  if (only) {
    Retry retry = only->NewRetry(timeout);
    attempt(only, retry);
    return;
  }
  Retry rounds(settings_->retry_for, DeadlineAfter(timeout), served_, [] { return false; });
  // Each visit sends the operands anew, so each round stays longer with a server that is full.
  Duration stay = 0s;
  rounds.Run([&] {
    const Duration next = std::clamp<Duration>(4 * stay, 250ms, 16s);
    TryEach(route.preference, rounds, std::exchange(stay, next), attempt);
  });
}

void Fleet::TryEach(Preference preference, const Retry& rounds, Duration stay,
                    const Attempt& attempt) {
  Failures failures;
  for (const Roster::MemberPtr& member : Ranked(preference)) {
    const Visit visit(*member);
    Retry once = member->session->NewRetry(TimeLeft(rounds.deadline()));
    once.GiveWayBy(DeadlineAfter(std::min(stay, TimeLeft(rounds.end()).value_or(stay))));
    try {
      attempt(member->session, once);
      served_ = served_ || member->session->was_served();
      if (preference == Preference::kSameAsBefore) keeper_ = member.get();
      return;
    } catch (const Error& error) {
      failures.Add(error, *member->session);
      served_ = served_ || member->session->was_served();
      if (error.code() != ErrorCode::kUnavailable) continue;
      visit.Shun();
      roster_.Doubt();
    }
  }
  failures.Throw("no server could take the call");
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
