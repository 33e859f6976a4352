#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gemm {

struct MemoryInfo {
  int64_t limit_bytes = 0;   ///< The budget.
  int64_t used_bytes = 0;    ///< Held by jobs and matrices.
  int64_t pooled_bytes = 0;  ///< Taken from the system: what is used, and what is kept for reuse.
};

struct DeviceInfo {
  std::string name;
  int streams = 0;
  MemoryInfo memory;
};

/// The rings and regions that the daemon shares with local clients. They count as host memory too.
struct SharedMemoryInfo {
  int64_t limit_bytes = 0;
  int64_t used_bytes = 0;
  int64_t refusals = 0;  ///< How often a client got none, and did without.
};

/// The data folder, which holds named matrices and the results of durable jobs.
struct DiskInfo {
  bool enabled = false;  ///< If not, those are in memory, and go with the daemon.
  int64_t limit_bytes = 0;
  int64_t used_bytes = 0;
  std::string failure{};  ///< Why it cannot be used; empty if it can.
};

struct ServerInfo {
  std::string version;
  std::string boot_id;       ///< Differs after each restart.
  std::string backend;       ///< "cuda" or "cpu".
  std::string backend_note;  ///< Why the CPU was taken, if the daemon was left to choose.
  std::vector<DeviceInfo> devices;
  MemoryInfo host_memory;
  int64_t jobs = 0;  ///< Queued or running.
  int64_t max_jobs = 0;
  int64_t max_inline_bytes = 0;
  SharedMemoryInfo shared_memory{};
  std::string caller{};   ///< Who the daemon takes you for: the OWNER of what you share.
  std::string address{};  ///< Where the client reached it.
  bool stopping = false;  ///< It admits no new work, though results can still be collected.
  DiskInfo disk{};
};

}  // namespace gemm
