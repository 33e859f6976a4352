#pragma once

#include <cstdint>
#include <functional>

namespace gemm {

/// The cores that this process may run on.
int UsableCores();

/// Calls `body(first, count)` for parts of at most `grain` that cover 0 to `total`, on this thread
/// and on the process's copy threads, and returns when all are done. `body` must not throw.
void InParallel(int64_t total, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace gemm
