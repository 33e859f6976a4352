#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/base/arithmetic.h"
#include "common/matrix/strided.h"
#include "gemm/view.h"

namespace gemm {

/// Bytes that belong together, and lie in several places.
using Pieces = std::span<const std::span<const std::byte>>;

/// Reads a checked view as if it had no gaps, a range at a time, so that sending it needs no copy
/// of the whole.
class Packer {
 public:
  explicit Packer(const View& view);

  int64_t size() const;
  int64_t element_size() const { return SizeOf(lines_.type); }

  /// Fills `out` from byte `offset` on. Both are whole numbers of elements. A large range takes
  /// several threads.
  void Read(int64_t offset, std::span<std::byte> out) const;

 private:
  void ReadPart(int64_t offset, std::span<std::byte> out) const;

  const std::byte* base_;
  Strided lines_;  // Row-major, whatever the view's layout.
};

/// Copies between checked views of the same type and shape that do not overlap. Large ones take
/// several threads.
void CopyView(const MutableView& to, const View& from);

/// A hash of all the packed bytes. Many take several threads.
size_t HashOf(const Packer& bytes);

}  // namespace gemm
