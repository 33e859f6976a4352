#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/os/address.h"
#include "server/device/backend.h"
#include "server/log.h"
#include "server/rpc/gate.h"

namespace gemm {

struct DaemonOptions {
  std::vector<Address> listen;  ///< Empty: the default socket.
  AccessOptions access;
  BackendChoice backend = BackendChoice::kAuto;
  std::vector<int> devices = {0};
  int streams = 4;
  bool split_f32 = true;
  std::optional<int64_t> device_memory;
  std::optional<int64_t> host_memory;
  std::optional<int64_t> shared_memory;
  std::optional<int64_t> caller_memory;
  std::string data_dir;  ///< Empty for the default, or "none".
  std::optional<int64_t> disk;
  std::optional<int64_t> caller_disk;
  std::vector<std::string> admins;
  bool check = false;
  int64_t max_jobs = 4096;
  std::chrono::nanoseconds result_ttl = std::chrono::hours(1);
  std::chrono::nanoseconds upload_timeout = std::chrono::minutes(1);
  std::chrono::nanoseconds grace = std::chrono::seconds(30);
  std::optional<Address> metrics;
  std::string log_level = "info";
  LogFormat log_format = LogFormat::kText;

  // For a program that starts a daemon of its own.
  bool is_private = false;
  int parent_pid = 0;
  int ready_fd = -1;
};

/// Reads the flags, the GEMMD_ variables and the config file. Returns nothing after printing the
/// help or the version, and throws kInvalidArgument for a wrong call.
std::optional<DaemonOptions> ParseDaemonOptions(int argc, const char* const* argv);

}  // namespace gemm
