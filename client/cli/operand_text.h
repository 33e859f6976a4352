// An operand as it is typed on the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "client/formats/loaded.h"

namespace gemm {

struct OperandDefaults {
  std::optional<ElementType> text_type{};  ///< What text is read as; else f64 or c128.
  uint64_t seed = 0;                       ///< For "random:" without one.
};

/// Reads a file, "-", a literal or "random:", and applies a slice. Throws kInvalidArgument with
/// `text` at the start of the message.
Loaded LoadOperand(std::string_view text, const OperandDefaults& defaults = {});

}  // namespace gemm
