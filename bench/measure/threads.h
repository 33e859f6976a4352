#pragma once

#include <cstdint>
#include <future>
#include <vector>

namespace gemm::bench {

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

}  // namespace gemm::bench
