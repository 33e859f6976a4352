#pragma once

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
  bool on_host = false;        ///< Whether the daemon's host memory has a copy.
  std::vector<int> devices{};  ///< Those that have one, as indexes of ServerInfo::devices.
  bool shared = false;         ///< Whether every caller may read it.
};

struct PageRequest {
  int size = 0;         ///< The most items. 0, or more than 1000, means 1000.
  std::string token{};  ///< The previous page's `next_token`; empty for the first page.
};

template <class Item>
struct Page {
  std::vector<Item> items{};
  std::string next_token{};  ///< Empty on the last page.
};

}  // namespace gemm
