#include "client/src/interruption.h"

#include <algorithm>
#include <utility>

namespace gemm {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr auto kInterval = 50ms;

thread_local Interruption* innermost = nullptr;

}  // namespace

Interruption::Interruption(std::function<bool()> wanted)
    : wanted_(std::move(wanted)),
      outer_(std::exchange(innermost, this)),
      next_look_(steady_clock::now() + kInterval) {}

Interruption::~Interruption() { innermost = outer_; }

std::function<bool()> Interruption::ForHelper() {
  return [own = innermost] { return own != nullptr && own->happened_; };
}

bool Interruption::Happened() {
  Interruption* const own = innermost;
  if (own == nullptr) return false;
  if (!own->happened_ && steady_clock::now() >= own->next_look_) {
    own->happened_ = own->wanted_();
    own->next_look_ = steady_clock::now() + kInterval;
  }
  return own->happened_;
}

void Interruption::Check() {
  if (Happened()) throw Error(ErrorCode::kCancelled, "the call was interrupted");
}

steady_clock::time_point Interruption::NextLook(const Deadline& deadline) {
  const steady_clock::time_point next =
      steady_clock::now() + (innermost != nullptr ? kInterval : 1s);
  return std::min(next, deadline.value_or(next));
}

}  // namespace gemm
