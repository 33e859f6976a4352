#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/address.h"
#include "server/device/backend.h"

namespace gemm {

struct DaemonOptions {
  std::vector<Address> listen;  ///< Empty: the default socket.
  bool insecure = false;
  BackendChoice backend = BackendChoice::kAuto;
  std::vector<int> devices = {0};
  int streams = 4;
  std::optional<int64_t> device_memory;
  std::optional<int64_t> host_memory;
  std::optional<int64_t> shared_memory;
  int64_t max_jobs = 4096;
  std::chrono::nanoseconds result_ttl = std::chrono::hours(1);
  std::string log_level = "info";

  // For a program that starts a daemon of its own.
  int parent_pid = 0;
  int ready_fd = -1;
};

/// Reads the flags and the GEMMD_ variables. Returns nothing after printing the help or the
/// version, and throws kInvalidArgument for a wrong call.
std::optional<DaemonOptions> ParseDaemonOptions(int argc, const char* const* argv);

}  // namespace gemm
