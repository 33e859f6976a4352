#pragma once

#include <cstdint>
#include <string_view>

#include "common/base/text.h"

namespace gemm {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

/// No buffer is larger. The room left in 64 bits lets a few sizes be added and rounded unchecked.
inline constexpr int64_t kMaxBufferBytes = int64_t{1} << 56;

struct ByteRange {
  int64_t offset = 0;
  int64_t count = 0;

  int64_t end() const { return offset + count; }
  bool operator==(const ByteRange&) const = default;
};

constexpr int64_t CeilDiv(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }
constexpr int64_t RoundDown(int64_t value, int64_t unit) { return value / unit * unit; }

/// a * b + c for sizes that are not negative. Refuses a result above kMaxBufferBytes, naming
/// `what`.
inline int64_t CheckedMulAdd(int64_t a, int64_t b, int64_t c, std::string_view what) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result) ||
      result > kMaxBufferBytes) {
    Refuse(what, ": its size overflows: ", a, " * ", b, c == 0 ? "" : Cat(" + ", c),
           " is more than 2^56");
  }
  return result;
}

}  // namespace gemm
