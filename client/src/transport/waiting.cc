#include "client/src/transport/waiting.h"

#include <algorithm>
#include <utility>

#include "common/os/random.h"
#include "gemm/error.h"

namespace gemm {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks(50);

thread_local Interruption* innermost = nullptr;

}  // namespace

Deadline DeadlineAfter(std::optional<Duration> timeout) {
  if (!timeout) return std::nullopt;
  return std::chrono::steady_clock::now() + Bounded(*timeout);
}

std::optional<Duration> TimeLeft(const Deadline& deadline) {
  if (!deadline) return std::nullopt;
  return std::max<Duration>(*deadline - std::chrono::steady_clock::now(), {});
}

Interruption::Interruption(std::function<bool()> wanted)
    : wanted_(std::move(wanted)),
      outer_(std::exchange(innermost, this)),
      next_look_(std::chrono::steady_clock::now() + kBetweenLooks) {}

Interruption::~Interruption() { innermost = outer_; }

bool IsInterrupted() {
  Interruption* const own = innermost;
  if (own == nullptr) return false;
  if (!own->happened_ && HasPassed(own->next_look_)) {
    own->happened_ = own->wanted_();
    own->next_look_ = std::chrono::steady_clock::now() + kBetweenLooks;
  }
  return own->happened_;
}

void CheckInterruption() {
  if (IsInterrupted()) throw Error(ErrorCode::kCancelled, "the call was interrupted");
}

Time NextLook(const Deadline& deadline) {
  const Time next = std::chrono::steady_clock::now() +
                    (innermost != nullptr ? kBetweenLooks : std::chrono::seconds(1));
  return std::min(next, deadline.value_or(next));
}

Duration Backoff::Next() {
  constexpr Duration kLongest = std::chrono::milliseconds(250);
  const Duration longest = std::exchange(ceiling_, std::min(2 * ceiling_, kLongest));
  return longest - Duration(RandomNumber() % (longest.count() * 3 / 4));
}

}  // namespace gemm
