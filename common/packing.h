#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/strided.h"
#include "gemm/view.h"

namespace gemm {

/// Reads a checked view as if it had no gaps, a range at a time, so that sending it needs no copy
/// of the whole.
class Packer {
 public:
  explicit Packer(const View& view);

  int64_t size() const;
  int64_t element_size() const { return SizeOf(lines_.type); }

  /// Fills `out` from byte `offset` on. Both are whole numbers of elements.
  void Read(int64_t offset, std::span<std::byte> out) const;

 private:
  const std::byte* base_;
  Strided lines_;  // Row-major, whatever the view's layout.
};

/// Copies between checked views of the same type and shape that do not overlap.
void CopyView(const MutableView& to, const View& from);

}  // namespace gemm
