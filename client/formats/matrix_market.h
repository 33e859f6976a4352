// NIST's Matrix Market files.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "client/formats/loaded.h"
#include "client/formats/output_file.h"
#include "client/formats/read_limits.h"

namespace gemm {

bool IsMatrixMarket(std::string_view bytes);

/// Reads it as a dense matrix of `type`, or else of f64, c128 or i64. Repeated coordinates are
/// summed. Throws kInvalidArgument: before it allocates, if the file has another number of entries
/// than it promises, or if it is sparse and would pass the limit as a dense one.
Loaded ReadMatrixMarket(std::string_view bytes, std::optional<ElementType> type,
                        const ReadLimits& limits = {});

/// Writes one matrix as a general array, with its exact values.
void WriteMatrixMarket(const View& view, Sink& sink);

}  // namespace gemm
