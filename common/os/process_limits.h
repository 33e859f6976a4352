// The limits that ulimit or a cgroup puts on this process.
#pragma once

#include <cstdint>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

namespace gemm {

/// The lower of `ulimit -v` and `ulimit -d`, in bytes, if either is set.
std::optional<int64_t> AddressSpaceLimit();

/// What that limit still leaves, or INT64_MAX.
int64_t AddressSpaceLeft();

/// How many of `wanted` threads fit in a quarter of that. Ask just before starting those that only
/// add speed: the program can do without them, but not without its address space.
int AffordableThreads(int wanted);

/// Under that limit, makes threads reserve less of it. It affects the whole process, so it is for
/// programs and not for libraries. Call it before any thread starts.
void EconomizeAddressSpace();

/// Throws kSystem, and names the limits that can be the cause.
[[noreturn]] void FailToStartThread(const std::system_error& cause);

template <class... Arguments>
std::jthread StartThread(Arguments&&... arguments) {
  try {
    return std::jthread(std::forward<Arguments>(arguments)...);
  } catch (const std::system_error& cause) {
    FailToStartThread(cause);
  }
}

/// Throws likewise, unless `count` more threads can run at once. For a library that would hang or
/// abort if its own could not start.
void CheckRoomForThreads(int count);

}  // namespace gemm
