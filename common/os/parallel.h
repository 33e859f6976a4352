#pragma once

#include <cstdint>
#include <functional>

namespace gemm {

/// The cores that this process may run on.
int UsableCores();

/// Runs `task` on one of the process's copy threads, or at once if it has none. It must not throw.
void PostCopy(std::function<void()> task);

/// Calls `body(first, count)` for parts of at most `grain` that cover 0 to `total`, on this thread
/// and on the process's copy threads, and returns when all are done. `body` must not throw.
void InParallel(int64_t total, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace gemm
