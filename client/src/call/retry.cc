#include "client/src/call/retry.h"

#include <algorithm>
#include <array>
#include <thread>

namespace gemm {
namespace {

// The more hope there is in trying again, the later. A forked child may still reach a local server.
constexpr std::array kPassingCodes = {ErrorCode::kSystem, ErrorCode::kTooLarge,
                                      ErrorCode::kUnavailable, ErrorCode::kOverloaded};

// A first connection to a daemon that is listening does sometimes fail.
constexpr std::chrono::milliseconds kTimeForFlukes(100);

}  // namespace

void Failures::Add(const Error& error, const Session& session) {
  constexpr int kMostTold = 3;
  const auto* const found = std::ranges::find(kPassingCodes, error.code());
  if (found == kPassingCodes.end()) throw Error(error);
  hope_ = std::max<size_t>(hope_, found - kPassingCodes.begin());
  if (++count_ > kMostTold) return;
  const std::string name = Quote(session.name());
  const bool named = std::string_view(error.what()).find(name) != std::string_view::npos;
  text_ += Cat(count_ > 1 ? "; " : "", named ? "" : name + ": ", error.what());
}

Error Failures::Sum(std::string_view lead) const {
  return {kPassingCodes.at(hope_), Cat(lead, ": ", text_)};
}

Retry::Retry(SessionPtr only, std::optional<Duration> timeout)
    : session_(std::move(only)),
      window_(session_->settings().retry_for),
      deadline_(DeadlineAfter(timeout)) {}

Retry::Retry(Fleet& fleet, SessionPtr only, Fleet::Preference preference,
             std::optional<Duration> timeout)
    : session_(only ? std::move(only) : fleet.OnlyOne()),
      window_(fleet.settings().retry_for),
      deadline_(DeadlineAfter(timeout)),
      preference_(preference) {
  if (session_) return;
  fleet_ = &fleet;
  BeginRound();
}

void Retry::BeginRound() {
  unvisited_ = fleet_->Ranked(preference_);
  std::ranges::reverse(unvisited_);
  failures_ = {};
  VisitNext();
}

void Retry::VisitNext() {
  visit_ = std::make_unique<Fleet::Visit>(*fleet_, std::move(unvisited_.back()));
  unvisited_.pop_back();
  session_ = visit_->session();
  leave_at_ = DeadlineAfter(std::min(stay_, TimeLeft(end()).value_or(stay_)));
  ask_again_.reset();
}

void Retry::Recover(const Error& error) {
  using namespace std::chrono_literals;
  CheckInterruption();
  const bool lost = error.code() == ErrorCode::kUnavailable;
  if (lost && HasPassed(settled_) && losses_left_ > 0) {
    --losses_left_;
    ResetWindow();
  }
  if (fleet_ == nullptr) {
    Pause(error, session_->was_served());
    return;
  }
  if (lost && ask_again_ == true) {
    ask_again_ = false;
    return;
  }
  if (error.code() == ErrorCode::kOverloaded && !HasPassed(leave_at_)) {
    std::this_thread::sleep_for(std::min(backoff_.Next(), TimeLeft(leave_at_).value()));
    if (!HasPassed(deadline_)) return;
  }
  failures_.Add(error, *session_);
  if (lost) visit_->Shun();
  if (!unvisited_.empty()) {
    VisitNext();
    return;
  }
  visit_.reset();
  Pause(failures_.Sum("no server could take the call"), fleet_->was_served());
  // A visit may send the operands anew, so each round stays longer with a server that is full.
  stay_ = std::clamp<Duration>(4 * stay_, 250ms, 16s);
  BeginRound();
}

void Retry::Pause(const Error& error, bool served) {
  const bool lost = error.code() == ErrorCode::kUnavailable;
  if (lost && !served && !HasPassed(made_ + kTimeForFlukes) && !HasPassed(deadline_)) {
    std::this_thread::sleep_for(kTimeForFlukes / 3);
    return;
  }
  if (error.code() != ErrorCode::kOverloaded && !(lost && served)) throw Error(error);
  if (!window_end_) window_end_ = DeadlineAfter(window_);
  const Duration left =
      std::min(TimeLeft(end()).value(), TimeLeft(latest_).value_or(Duration::max()));
  if (left == Duration::zero()) GiveUp(error);
  if (!first_pause_) first_pause_ = std::chrono::steady_clock::now();
  std::this_thread::sleep_for(std::min(backoff_.Next(), left));
  if (HasPassed(deadline_)) GiveUp(error);
}

void Retry::ResetWindow() {
  window_end_.reset();
  backoff_ = {};
}

void Retry::Reached(int64_t bytes, Direction direction) {
  if (bytes <= furthest_[direction]) return;
  furthest_[direction] = bytes;
  ResetWindow();
}

void Retry::GiveUp(const Error& error) const {
  if (!first_pause_) throw Error(error);
  Fail(error.code(), error.what(), " (tried for ",
       FormatDuration(std::chrono::steady_clock::now() - *first_pause_), ")");
}

}  // namespace gemm
