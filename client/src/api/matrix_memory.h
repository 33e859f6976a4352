#pragma once

#include <cstdint>
#include <memory>

namespace gemm {

/// Ordinary memory, or null if there is none. Thread-safe.
///
/// The first touch of a large block takes as long as the product that fills it. So a few that were
/// freed are kept for some seconds, and the next matrix takes their pages whatever its size.
std::shared_ptr<void> AllocateMatrixMemory(int64_t bytes);

}  // namespace gemm
