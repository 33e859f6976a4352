#pragma once

#include <cstdint>
#include <vector>

namespace gemm {

/// One for each of NumPy's axes. The last two are rows and columns, and those before them make up
/// the batch.
using Extents = std::vector<int64_t>;

}  // namespace gemm
