#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "gemm/view.h"

namespace gemm {

/// A stored matrix, as it was when the daemon was asked. Fields are only ever appended.
struct MatrixInfo {
  std::string name{};
  ViewSpec spec{};
  ArrayShape array_shape{};
  int64_t bytes = 0;
  bool ready = false;          ///< False while it is being written or computed.
  bool on_host = false;        ///< Whether the daemon's host has a copy, in memory or on disk.
  std::vector<int> devices{};  ///< Those that have one, as indexes of ServerInfo::devices.
  bool shared = false;         ///< Whether every caller may read it.
  bool on_disk = false;        ///< Whether it lies in the data folder, and takes no host memory.
  std::string handle{};        ///< Its id, if handles were listed.
};

/// What a caller holds. Fields are only ever appended.
struct CallerUsage {
  std::string caller{};
  int64_t memory_bytes = 0;  ///< Of the host's.
  int64_t disk_bytes = 0;
  int64_t jobs = 0;                        ///< Queued or running.
  std::chrono::nanoseconds device_time{};  ///< Since the daemon started.
};

struct PageRequest {
  int size = 0;          ///< The most items. 0, or more than 1000, means 1000.
  std::string token{};   ///< The previous page's `next_token`; empty for the first page.
  std::string owner{};   ///< For an admin: the caller whose things to list.
  bool handles = false;  ///< For ListMatrices: what programs hold, in place of the names.
};

template <class Item>
struct Page {
  std::vector<Item> items{};
  std::string next_token{};  ///< Empty on the last page.
};

}  // namespace gemm
