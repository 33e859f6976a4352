// What each command does, once its arguments have been read. Failures throw Error.
#pragma once

#include <optional>
#include <string>

#include "common/product.h"
#include "gemm/client.h"

namespace gemm {

struct GlobalArguments {
  std::string server;
  bool json = false;
};

struct MultiplyArguments {
  PerInput<std::optional<std::string>> operands;
  std::optional<std::string> output;
  MultiplyOptions options;  ///< Without C and the bias.
};

void RunMultiply(const GlobalArguments& global, const MultiplyArguments& arguments);
void RunInfo(const GlobalArguments& global);

/// Whether the daemon is serving.
bool RunHealth(const GlobalArguments& global);

}  // namespace gemm
