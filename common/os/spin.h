// Waiting without sleeping, for when waking a thread would take longer than the wait.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>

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

/// For a mutex that many threads take briefly. Once they sleep in a queue for it, each has to be
/// woken in turn, which takes longer than its work.
inline std::unique_lock<std::mutex> LockSoon(std::mutex& mutex) {
  constexpr std::chrono::microseconds kPatience(100);
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock && !SpinUntil(AffordableSpin(kPatience), [&] { return lock.try_lock(); })) lock.lock();
  return lock;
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

/// Takes the next product to be like this one, which ran on a GPU. Waking all the threads on a
/// call's way takes about 0.4 ms, so they stay awake through a short product, unless copies or
/// other clients need the cores.
inline void AdaptSpinTime(const Timings& last) {
  using namespace std::chrono_literals;
  const bool pays = last.computing > kShortSpin / 2 && last.computing < 5ms &&
                    last.queued + last.uploading + last.downloading < last.computing;
  ProcessWide<LookingOut>().time =
      pays ? std::max<std::chrono::nanoseconds>(2ms, last.computing * 5 / 4) : kShortSpin;
}

/// Likewise in a client. If its jobs have lately had to queue, the daemon has other callers, and so
/// it does not spin at all: many that did would take the cores from the daemon.
inline void AdaptClientSpinTime(const Timings& last) {
  constexpr int kCallsRemembered = 16;
  auto& state = ProcessWide<LookingOut>();
  if (last.queued > kShortSpin / 4 && last.queued > last.computing / 4) {
    state.calls_in_a_crowd = kCallsRemembered;
  }
  if (state.calls_in_a_crowd <= 0) return AdaptSpinTime(last);
  --state.calls_in_a_crowd;
  state.time = std::chrono::nanoseconds::zero();
}

/// Spins for that long, unless two other threads do: one for a socket, and one for what comes from
/// there.
template <class Condition>
bool LookOut(Condition ready) {
  constexpr int kMostThreads = 2;
  const auto time = AffordableSpin(SpinTime());
  if (time.count() == 0) return false;
  std::atomic<int>& threads = ProcessWide<LookingOut>().threads;
  const bool seen = threads++ < kMostThreads && SpinUntil(time, ready);
  --threads;
  return seen;
}

}  // namespace gemm
