#pragma once

#include <cstdint>
#include <string>

#include "common/base/arithmetic.h"

namespace gemm {

/// Bytes of a region: memory that the daemon shares with one local session.
struct RegionRange {
  /// The offset is a multiple of this.
  static constexpr int64_t kAlignment = 256;

  std::string id{};
  ByteRange bytes{};

  bool Overlaps(const RegionRange& other) const {
    return id == other.id && bytes.offset < other.bytes.end() && other.bytes.offset < bytes.end();
  }
};

}  // namespace gemm
