// Matrices as text: CSV and its kin, and literals such as "[1 2; 3 4]".
#pragma once

#include <optional>
#include <string_view>

#include "client/formats/file.h"
#include "client/formats/loaded.h"

namespace gemm {

enum class Separator : char { kComma = ',', kTab = '\t', kSpaces = ' ' };

/// Reads one row of numbers from each line, as `type`, or else as f64 or c128. Throws
/// kInvalidArgument with the line and the field of anything that it cannot be sure of.
Loaded ReadTable(std::string_view text, Separator separator, std::optional<ElementType> type);

/// Semicolons end rows, and spaces or commas part their numbers.
Loaded ReadLiteral(std::string_view text, std::optional<ElementType> type);

/// The matrices of a batch have an empty line between them.
void WriteTable(const View& view, Separator separator, Sink& sink);

}  // namespace gemm
