// Changing a matrix's layout or element type on the client.
#pragma once

#include "gemm/matrix.h"
#include "gemm/view.h"

namespace gemm {

/// The same elements, packed row by row.
Matrix RowMajorCopy(const View& view);

/// A row-major copy as `type`, each element rounded once. Throws kInvalidArgument with the position
/// of a value that the type does not have, and for complex to real: nothing is clamped or cut off.
Matrix ConvertMatrix(const View& view, ElementType type);

}  // namespace gemm
