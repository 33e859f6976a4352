#pragma once

#include <optional>
#include <string_view>

#include "client/formats/loaded.h"

namespace gemm {

/// Reads "[1 2; 3 4]" as `type`, or else as f64 or c128. Semicolons or line breaks end rows, and
/// spaces or commas part their numbers. Throws kInvalidArgument.
Loaded ReadLiteral(std::string_view text, std::optional<ElementType> type);

}  // namespace gemm
