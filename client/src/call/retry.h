// The one loop that decides whether, when and where a call is tried again.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "client/src/cluster/fleet.h"

namespace gemm {

/// The reasons why servers could not take a call.
class Failures {
 public:
  /// Throws `error` if it would be the same on any server.
  void Add(const Error& error, const Session& session);
  bool empty() const { return count_ == 0; }
  Error Sum(std::string_view lead) const;

 private:
  size_t hope_ = 0;
  int count_ = 0;
  std::string text_;
};

/// The attempts of one call. They go on until its timeout; without one, for the client's
/// `retry_for` from the first failure since a transfer last got further.
class Retry {
 public:
  using SessionPtr = Fleet::SessionPtr;

  enum Direction { kUpload, kDownload };

  /// On one server.
  explicit Retry(SessionPtr only, std::optional<Duration> timeout = std::nullopt);

  /// On `only` if there is one, and otherwise on one server after another while they are down or
  /// lack room.
  Retry(Fleet& fleet, SessionPtr only, Fleet::Preference preference,
        std::optional<Duration> timeout = std::nullopt);

  /// Calls `attempt` with a link to session(), until it returns or there is to be no other.
  template <class Attempt>
  auto Run(Attempt attempt) {
    while (true) {
      settled_.reset();
      try {
        const std::shared_ptr<Link> link = session_->link();
        settled_ = DeadlineAfter(std::min<Duration>(window_, std::chrono::seconds(1)));
        auto result = attempt(link);
        if (visit_ && preference_ == Fleet::Preference::kSameAsBefore) visit_->Keep();
        return result;
      } catch (const Error& error) {
        Recover(error);
      }
    }
  }

  /// Sleeps until the next attempt is due, and picks its server. Throws if there is to be none.
  void Recover(const Error& error);

  const SessionPtr& session() const { return session_; }
  const Deadline& deadline() const { return deadline_; }

  /// Ends the attempts by then, even if the window is still open.
  void EndBy(const Deadline& latest) { latest_ = latest; }

  /// The attempts last as long as a job does. One that loses its connection after it has settled in
  /// gets a new window, this many times.
  void ForgiveLosses(int64_t count) { losses_left_ = count; }

  /// Only this server can tell what became of the attempt, so it is asked once more before another.
  void AskAgain() { ask_again_ = ask_again_.value_or(true); }

  /// Gives a new window if no earlier attempt came as far as `bytes`.
  void Reached(int64_t bytes, Direction direction = kUpload);

 private:
  Deadline end() const { return deadline_ ? deadline_ : window_end_; }
  void ResetWindow();
  void BeginRound();
  void VisitNext();
  void Pause(const Error& error, bool served);
  [[noreturn]] void GiveUp(const Error& error) const;

  SessionPtr session_;
  Duration window_;
  Deadline deadline_;
  Backoff backoff_;
  Deadline window_end_;
  Deadline latest_;
  Time made_ = std::chrono::steady_clock::now();
  Deadline settled_;
  std::optional<Time> first_pause_;
  std::array<int64_t, 2> furthest_{};
  int64_t losses_left_ = 0;

  // With several servers.
  Fleet* fleet_ = nullptr;
  Fleet::Preference preference_ = Fleet::Preference::kLeastBusy;
  std::vector<Roster::MemberPtr> unvisited_;  // The next one last.
  std::unique_ptr<Fleet::Visit> visit_;
  Failures failures_;
  Duration stay_{};
  Deadline leave_at_;
  std::optional<bool> ask_again_;
};

/// Makes one call on `session`, as often as a Retry allows.
template <class Call>
auto CallOn(Retry::SessionPtr session, Call call) {
  return Retry(std::move(session)).Run([&](const std::shared_ptr<Link>& link) {
    return call(*link);
  });
}

}  // namespace gemm
