// What each command does, once its arguments have been read. Failures throw Error.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/read_flags.h"
#include "client/cli/result_writer.h"
#include "common/ops/product.h"
#include "gemm/client.h"

namespace gemm {

struct BenchOptions {
  ElementType type = ElementType::kF32;
  int64_t max_size = 4096;
  std::optional<std::string> blas;
};

/// The command line. Each command has a few of these, and leaves the others as they are.
struct Arguments {
  ClientOptions client;
  bool json = false;
  OperandTexts operands;  ///< put, get and ls have A alone.
  ReadFlags reading;
  Destination output;
  MultiplyOptions options;  ///< Without those that are operands.
  bool verify = false;
  int64_t k = 0;
  Metric metric = Metric::kDot;
  std::optional<Destination> scores;
  std::string job;
  std::optional<std::chrono::nanoseconds> wait_for;
  std::optional<ElementType> stored_type;
  bool shared = false;
  bool append = false;
  bool all = false;
  std::vector<std::string> to_remove;
  PageRequest listing;
  BenchOptions bench;
  std::vector<std::string> program;      ///< For run, with its arguments.
  std::vector<std::string> environment;  ///< As it was when this program started.
};

enum ExitStatus : int { kSuccess = 0, kFailure = 1, kWrongInput = 2, kStillRunning = 3 };

using Command = ExitStatus (*)(const Arguments&);

/// The gemmd beside this program, which was built with it; else the one on the PATH.
std::string DaemonProgram();

/// With a private daemon to fall back on.
Client ClientFor(const Arguments& arguments);

/// Likewise, for a command that uses stored matrices whatever its arguments are.
Client ClientForStored(const Arguments& arguments);

ExitStatus RunMultiply(const Arguments& arguments);
ExitStatus RunSubmit(const Arguments& arguments);
ExitStatus RunNearest(const Arguments& arguments);

ExitStatus RunWait(const Arguments& arguments);
ExitStatus RunStatus(const Arguments& arguments);
ExitStatus RunCancel(const Arguments& arguments);
ExitStatus RunJobs(const Arguments& arguments);

ExitStatus RunPut(const Arguments& arguments);
ExitStatus RunGet(const Arguments& arguments);
ExitStatus RunLs(const Arguments& arguments);
ExitStatus RunRm(const Arguments& arguments);

/// Gives the program's own status.
ExitStatus RunProgram(const Arguments& arguments);

ExitStatus RunCallers(const Arguments& arguments);
ExitStatus RunInfo(const Arguments& arguments);
ExitStatus RunHealth(const Arguments& arguments);
ExitStatus RunBench(const Arguments& arguments);

}  // namespace gemm
