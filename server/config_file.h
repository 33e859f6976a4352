#pragma once

#include <string>

namespace CLI {  // NOLINT(readability-identifier-naming): it is CLI11's.
class App;
}

namespace gemm {

/// Gives the options of `app` that have no value yet those in a file of "name = value" lines.
/// Refuses a name that is none of theirs. CLI11's own way would let the file beat a variable.
void ApplyConfigFile(CLI::App& app, const std::string& path);

}  // namespace gemm
