// How far a small file may grow in memory.
#pragma once

#include <cstdint>
#include <optional>

#include "gemm/view.h"

namespace gemm {

struct ReadLimits {
  int64_t dense_bytes = int64_t{8} << 30;
  std::optional<int64_t> unpacked_bytes{};  ///< Otherwise it follows from the file's size.

  static ReadLimits None() { return {INT64_MAX, INT64_MAX}; }

  /// These limits, settled for a file of `bytes`.
  ReadLimits For(int64_t bytes) const;

  /// Each throws kInvalidArgument, and names the flag that raises its limit.
  void CheckDense(const ViewSpec& sparse) const;
  void CheckUnpacked(int64_t bytes) const;
};

}  // namespace gemm
