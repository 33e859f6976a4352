// The one place that decides whether, and when, a call is tried again.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "gemm/error.h"

namespace gemm {

/// Absent means none.
using Deadline = std::optional<std::chrono::steady_clock::time_point>;

/// A timeout beyond a century counts as one, so that no clock overflows.
Deadline DeadlineAfter(std::optional<std::chrono::nanoseconds> timeout);

/// Never negative.
std::optional<std::chrono::nanoseconds> TimeLeft(const Deadline& deadline);

/// Pauses that double up to a limit, each shortened at random so that clients fall out of step.
class Backoff {
 public:
  std::chrono::nanoseconds Next();

 private:
  std::chrono::nanoseconds ceiling_ = std::chrono::milliseconds(2);
};

/// The attempts of one call. They go on until `deadline`; without one, for `window` from the first
/// failure since a transfer last got further.
class Retry {
 public:
  enum Direction { kUpload, kDownload };

  /// A daemon that is unavailable is waited for only once `reached`, which is borrowed, is true.
  /// `make_room` is called after each overload, and says whether it gave the daemon memory that was
  /// lacking. The first time that it does, the next attempt comes at once, whatever time is left.
  Retry(std::chrono::nanoseconds window, Deadline deadline, const std::atomic<bool>& reached,
        std::function<bool()> make_room)
      : window_(window),
        deadline_(deadline),
        reached_(&reached),
        make_room_(std::move(make_room)) {}

  const Deadline& deadline() const { return deadline_; }
  int64_t times_made_room() const { return times_made_room_; }

  /// Ends the attempts by then, even if the window is still open.
  void EndBy(const Deadline& latest) { latest_ = latest; }

  /// For a call that another server could take: it waits for room until `latest`, and not at all
  /// for a daemon that is unavailable.
  void GiveWayBy(const Deadline& latest) {
    EndBy(latest);
    gives_way_ = true;
  }

  /// Whether a call that gives way may first ask this server once more.
  bool TakeLastWord() { return gives_way_ && !std::exchange(had_last_word_, true); }

  /// When the attempts end; absent before the window has started.
  Deadline end() const { return deadline_ ? deadline_ : window_end_; }

  /// Calls `attempt` until it returns or Pause throws. Runs may be nested.
  template <class Attempt>
  auto Run(Attempt attempt) {
    while (true) {
      try {
        return attempt();
      } catch (const Error& error) {
        Pause(error);
      }
    }
  }

  /// Makes one `call` that lasts as long as a job does. A connection that is lost after the call
  /// has settled in gets a new window, up to `most_losses` times.
  template <class Call>
  auto Await(Call call, int64_t most_losses = INT64_MAX) {
    const Deadline settled =
        DeadlineAfter(std::min<std::chrono::nanoseconds>(window_, std::chrono::seconds(1)));
    try {
      return call();
    } catch (const Error& error) {
      const bool lost = error.code() == ErrorCode::kUnavailable;
      if (lost && std::chrono::steady_clock::now() > *settled && losses_++ < most_losses) {
        ResetWindow();
      }
      throw;
    }
  }

  /// Sleeps until the next attempt is due. Throws `error` if there is to be none.
  void Pause(const Error& error);

  /// Starts the window, as a failure does, unless it has started.
  void StartWindow();
  void ResetWindow();

  /// Resets the window if no earlier attempt came as far as `bytes`.
  void Reached(Direction direction, int64_t bytes);

 private:
  [[noreturn]] void GiveUp(const Error& error);

  std::chrono::nanoseconds window_;
  Deadline deadline_;
  const std::atomic<bool>* reached_;
  std::function<bool()> make_room_;
  Backoff backoff_;
  Deadline window_end_;
  Deadline latest_;
  std::optional<std::chrono::steady_clock::time_point> first_pause_;
  std::array<int64_t, 2> furthest_{};
  int64_t losses_ = 0;
  int64_t times_made_room_ = 0;
  bool given_up_ = false;
  bool gives_way_ = false;
  bool had_last_word_ = false;
};

}  // namespace gemm
