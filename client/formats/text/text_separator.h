#pragma once

#include <vector>

#include "client/formats/text/text_options.h"

namespace gemm {

/// What parts the fields of a table's first `lines`, of which there is at least one. Throws
/// kInvalidArgument if commas and spaces do so equally well, as in "Day 1,5".
Separator FindSeparator(std::vector<Line> lines, const TextOptions& options);

}  // namespace gemm
