#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "common/base/arithmetic.h"
#include "common/matrix/strided.h"

namespace gemm {

/// Some of a buffer's bytes: runs of equal length at regular distances, taken one after another.
struct ByteRuns {
  struct Repeat {
    int64_t count = 1;
    int64_t pitch = 0;
  };

  int64_t offset = 0;
  int64_t run_bytes = 0;
  std::array<Repeat, 3> repeats{};  ///< Innermost first.

  static ByteRuns Of(const ByteRange& range) { return {range.offset, range.count}; }

  /// The elements of `view`, in the order of a packed matrix with that layout.
  static ByteRuns Of(const Strided& view, Layout layout);

  int64_t bytes() const {
    return run_bytes * repeats[0].count * repeats[1].count * repeats[2].count;
  }

  /// Just past the last.
  int64_t end() const {
    int64_t last = offset;
    for (const auto& [count, pitch] : repeats) last += (count - 1) * pitch;
    return last + run_bytes;
  }

  /// Whether they lie inside a buffer of `size` bytes, and are no more than that together. It is
  /// safe on any numbers.
  bool FitIn(int64_t size) const;

  /// Calls `visit` with the ranges of the buffer that make up `part` of these bytes.
  template <class Visit>
  void ForEach(ByteRange part, Visit visit) const {
    const auto& [inner, middle, outer] = repeats;
    while (part.count > 0) {
      const int64_t run = part.offset / run_bytes;
      const int64_t round = run / inner.count;
      const int64_t base =
          offset + (round % middle.count * middle.pitch) + (round / middle.count * outer.pitch);
      int64_t skipped = part.offset % run_bytes;
      for (int64_t i = run % inner.count; i < inner.count && part.count > 0; ++i, skipped = 0) {
        const int64_t count = std::min(run_bytes - skipped, part.count);
        visit(ByteRange{base + (i * inner.pitch) + skipped, count});
        part = {part.offset + count, part.count - count};
      }
    }
  }
};

}  // namespace gemm
