// What numpy.matmul does with vectors and batch axes, in terms of the daemon's batches of matrices.
#pragma once

#include <optional>

#include "client/cli/array.h"
#include "common/ops/product.h"

namespace gemm {

using Arrays = PerInput<std::optional<Array>>;

/// Turns, reshapes and repeats `arrays` until the daemon's product of them is NumPy's, and returns
/// the axes of that. Throws kInvalidArgument if the batch axes do not broadcast.
Extents ArrangeAsMatmul(const Client& client, Arrays& arrays, MultiplyOptions& options);

}  // namespace gemm
