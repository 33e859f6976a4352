// gemm-client's commands and flags.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/manual.h"

namespace gemm {

std::string_view Version();

/// Reads the words after the program's name. Null if they ask for the help or the version, which
/// has then been printed. Throws kInvalidArgument, but sets `arguments.json` first.
Command ParseArguments(const std::vector<const char*>& all, Arguments& arguments);

/// The program, whose last section is its options, and then each command.
std::vector<Topic> Topics();

}  // namespace gemm
