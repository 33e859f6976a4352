// Giving up a blocking call, for a language whose users press Ctrl-C.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <future>

#include "client/src/retry.h"

namespace gemm {

/// While it exists, the calls that its thread makes ask `wanted` every 50 ms or so. Once that has
/// said yes, a call drops the connection that it waits on, as if the daemon had not answered, and
/// throws. The daemon then cancels a blocking product, and the session goes on over a new link.
class Interruption {
 public:
  explicit Interruption(std::function<bool()> wanted);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  /// The `wanted` of a thread that helps with this thread's call, and ends before it.
  static std::function<bool()> ForHelper();

  /// Whether this thread's call is to be given up.
  static bool Happened();

  /// Throws kCancelled if so.
  static void Check();

  /// How long to wait before asking again: never past `deadline`.
  static std::chrono::steady_clock::time_point NextLook(const Deadline& deadline = std::nullopt);

 private:
  const std::function<bool()> wanted_;
  Interruption* const outer_;
  std::chrono::steady_clock::time_point next_look_;
  std::atomic<bool> happened_ = false;
};

/// False if `deadline` or an interruption comes first.
template <class Value>
bool AwaitFuture(const std::future<Value>& future, const Deadline& deadline) {
  while (future.wait_until(Interruption::NextLook(deadline)) != std::future_status::ready) {
    if (TimeLeft(deadline) == std::chrono::seconds(0) || Interruption::Happened()) return false;
  }
  return true;
}

}  // namespace gemm
