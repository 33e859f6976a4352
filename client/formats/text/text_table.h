// Reading matrices from text: CSV and its kin, as it is saved or typed.
#pragma once

#include <string_view>

#include "client/formats/loaded.h"
#include "client/formats/text/text_options.h"

namespace gemm {

/// Reads one row of numbers from each line, on all cores. Throws kInvalidArgument with the line and
/// the field of anything that it cannot be sure of.
Loaded ReadTable(std::string_view bytes, const TextOptions& options = {});

}  // namespace gemm
