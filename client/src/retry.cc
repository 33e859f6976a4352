#include "client/src/retry.h"

#include <algorithm>
#include <random>
#include <thread>

#include "client/src/interruption.h"
#include "common/base/text.h"

namespace gemm {

using std::chrono::nanoseconds;
using std::chrono::steady_clock;

Deadline DeadlineAfter(std::optional<nanoseconds> timeout) {
  if (!timeout) return std::nullopt;
  return steady_clock::now() + std::clamp<nanoseconds>(*timeout, {}, std::chrono::years(100));
}

std::optional<nanoseconds> TimeLeft(const Deadline& deadline) {
  if (!deadline) return std::nullopt;
  return std::max<nanoseconds>(*deadline - steady_clock::now(), {});
}

nanoseconds Backoff::Next() {
  constexpr nanoseconds kLongest = std::chrono::milliseconds(250);
  static thread_local std::minstd_rand random(std::random_device{}());
  std::uniform_int_distribution<int64_t> pause(ceiling_.count() / 4, ceiling_.count());
  ceiling_ = std::min(2 * ceiling_, kLongest);
  return nanoseconds(pause(random));
}

void Retry::Pause(const Error& error) {
  Interruption::Check();
  const bool overloaded = error.code() == ErrorCode::kOverloaded;
  if (overloaded && make_room_() && ++times_made_room_ == 1) return;
  const bool may_pass =
      overloaded || (error.code() == ErrorCode::kUnavailable && *reached_ && !gives_way_);
  if (!may_pass || given_up_) throw Error(error);
  StartWindow();
  const nanoseconds left =
      std::min(*TimeLeft(end()), TimeLeft(latest_).value_or(nanoseconds::max()));
  if (left == nanoseconds::zero()) GiveUp(error);
  if (!first_pause_) first_pause_ = steady_clock::now();
  std::this_thread::sleep_for(std::min(backoff_.Next(), left));
  if (TimeLeft(deadline_) == nanoseconds::zero()) GiveUp(error);
}

void Retry::StartWindow() {
  if (!window_end_) window_end_ = DeadlineAfter(window_);
}

void Retry::ResetWindow() {
  window_end_.reset();
  backoff_ = {};
}

void Retry::Reached(Direction direction, int64_t bytes) {
  if (bytes <= furthest_[direction]) return;
  furthest_[direction] = bytes;
  ResetWindow();
}

void Retry::GiveUp(const Error& error) {
  given_up_ = true;
  if (!first_pause_) throw Error(error);
  Fail(error.code(), error.what(), " (tried for ",
       FormatDuration(steady_clock::now() - *first_pause_), ")");
}

}  // namespace gemm
