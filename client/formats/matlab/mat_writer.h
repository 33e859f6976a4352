// Writing MATLAB's .mat files.
#pragma once

#include <string>

#include "client/formats/extents.h"
#include "gemm/matrix.h"

namespace gemm {

/// Throws kInvalidArgument if WriteMat cannot write such a variable.
void CheckVariable(ElementType type, const std::string& name);

/// Writes a packed, row-major array of at least two axes as the only variable: in version 5, or in
/// 7.3 if it is too large for that. Throws kSystem.
void WriteMat(const View& view, const Extents& extents, const std::string& name,
              const std::string& path);

}  // namespace gemm
