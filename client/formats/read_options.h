#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "client/formats/checkpoint.h"
#include "client/formats/read_limits.h"
#include "client/formats/slice.h"
#include "client/formats/text/text_options.h"

namespace gemm {

struct ReadOptions {
  TextOptions text{};
  ReadLimits limits{};
  ScaleOptions scale{};
  SliceText slice{};
  bool may_be_scalar = false;  ///< Whether an array with no axes will do.
  std::string_view or_all{};   ///< How the command takes all of a file's matrices, if it can.
};

}  // namespace gemm
