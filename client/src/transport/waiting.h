// Deadlines, and waits that end at one or at an Interruption.
#pragma once

#include <chrono>
#include <optional>

#include "common/os/clock.h"
#include "gemm/interruption.h"

namespace gemm {

/// Absent means none.
using Deadline = std::optional<Time>;

/// A timeout beyond a century counts as one, so that no clock overflows.
Deadline DeadlineAfter(std::optional<Duration> timeout);

/// Never negative.
std::optional<Duration> TimeLeft(const Deadline& deadline);
inline bool HasPassed(const Deadline& deadline) { return TimeLeft(deadline) == Duration::zero(); }

/// Whether this thread's call is to be given up.
bool IsInterrupted();

/// Throws kCancelled if so.
void CheckInterruption();

/// How long to wait before asking again: never past `deadline`.
Time NextLook(const Deadline& deadline = std::nullopt);

/// Pauses that double up to a limit, each shortened at random so that clients fall out of step.
class Backoff {
 public:
  Duration Next();

 private:
  Duration ceiling_ = std::chrono::milliseconds(2);
};

}  // namespace gemm
