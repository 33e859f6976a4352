// Waiting without sleeping, for when waking a thread would take longer than the wait.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "common/os/fork.h"
#include "common/os/parallel.h"
#include "gemm/timings.h"

namespace gemm {

/// `wanted`, or no time if this process has so few cores that a spinning thread would keep the one
/// that it waits for from running.
inline std::chrono::nanoseconds AffordableSpin(std::chrono::nanoseconds wanted) {
  constexpr int kLeastCores = 6;
  return UsableCores() < kLeastCores ? std::chrono::nanoseconds::zero() : wanted;
}

/// Returns whether `ready()` came true within `time`. It does not yield, since on a busy machine
/// that loses the core for longer than sleeping does.
template <class Condition>
bool SpinUntil(std::chrono::nanoseconds time, Condition ready) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (!ready()) {
    if (std::chrono::steady_clock::now() >= end) return false;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return true;
}

/// About as long as a small product takes there and back.
inline constexpr std::chrono::microseconds kShortSpin(400);

struct LookingOut {
  std::atomic<int> threads = 0;
  std::atomic<std::chrono::nanoseconds> time{kShortSpin};
  std::atomic<int> calls_in_a_crowd = 0;  ///< That are yet to come.
};

/// How long this process's threads stay awake for the next call or answer.
inline std::chrono::nanoseconds SpinTime() { return ProcessWide<LookingOut>().time; }

inline bool IsInACrowd() { return ProcessWide<LookingOut>().calls_in_a_crowd > 0; }

/// Takes the next product to be like this one, which ran on a GPU. Waking all the threads on a
/// call's way takes about 0.4 ms, so they stay awake through a short product, unless copies or
/// other clients need the cores.
inline void AdaptSpinTime(const Timings& last) {
  using namespace std::chrono_literals;
  const bool pays = last.computing > kShortSpin / 2 && last.computing < 5ms &&
                    last.queued + last.uploading + last.downloading < last.computing;
  auto& state = ProcessWide<LookingOut>();
  state.time = pays ? std::max<std::chrono::nanoseconds>(2ms, last.computing * 5 / 4) : kShortSpin;
  constexpr int kCallsRemembered = 16;
  const bool has_queued = last.queued > kShortSpin / 4 && last.queued > last.computing / 4;
  state.calls_in_a_crowd = has_queued ? kCallsRemembered : std::max(state.calls_in_a_crowd - 1, 0);
}

/// Spins for that long, unless two other threads do: one for a socket, and one for what comes from
/// there. Nor does it if jobs have lately had to queue, since the daemon then needs the cores.
template <class Condition>
bool LookOut(Condition ready) {
  constexpr int kMostLookingOut = 2;
  const auto time = AffordableSpin(SpinTime());
  if (time.count() == 0 || IsInACrowd()) return false;
  std::atomic<int>& threads = ProcessWide<LookingOut>().threads;
  const bool seen = threads++ < kMostLookingOut && SpinUntil(time, ready);
  --threads;
  return seen;
}

}  // namespace gemm
