// An operand as it is typed on the command line.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "client/formats/format.h"

namespace gemm {

struct OperandOptions {
  ReadOptions read{};
  uint64_t seed = 0;  ///< For "random:" without one.
};

/// Whether `text`, which is not a stored matrix, names a file or a pipe that may hold a table in
/// text.
bool MayBeTable(std::string_view text);

/// Reads a file, "-", a literal or "random:", and applies a slice. The result does not depend on
/// the file any more. Throws Error with `text` at the start of the message.
Loaded LoadOperand(std::string_view text, const OperandOptions& options = {});

/// Lends `use` the file or pipe that `text` names. Throws likewise.
void WithSource(std::string_view text, const OperandOptions& options,
                const std::function<void(const MatrixSource&)>& use);

}  // namespace gemm
