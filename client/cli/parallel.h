#pragma once

#include <algorithm>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

namespace gemm {

/// Calls `body(0)` to `body(count - 1)` at once, each on a thread of its own. Waits for all, and
/// throws what the first of them threw.
template <class Body>
void OnThreads(int64_t count, const Body& body) {
  std::vector<std::future<void>> calls;
  calls.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    calls.push_back(std::async(std::launch::async, [&body, i] { body(i); }));
  }
  for (std::future<void>& call : calls) call.get();
}

/// Shares the range from 0 to `count` among the cores, as calls of `body(begin, end)`.
template <class Body>
void OnAllCores(int64_t count, const Body& body) {
  const int64_t parts = std::min<int64_t>(count, std::max(1U, std::thread::hardware_concurrency()));
  OnThreads(parts, [&](int64_t i) { body(count * i / parts, count * (i + 1) / parts); });
}

}  // namespace gemm
