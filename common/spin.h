// Waiting without sleeping, for when waking a thread would take longer than the wait.
#pragma once

#include <sched.h>

#include <chrono>

namespace gemm {

/// `wanted`, or no time if this process has so few cores that a spinning thread would keep the one
/// that it waits for from running.
inline std::chrono::nanoseconds AffordableSpin(std::chrono::nanoseconds wanted) {
  constexpr int kLeastCores = 6;
  cpu_set_t cores;
  const bool few =
      sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) < kLeastCores;
  return few ? std::chrono::nanoseconds::zero() : wanted;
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

}  // namespace gemm
