#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "common/base/arithmetic.h"
#include "common/matrix/part.h"
#include "common/matrix/runs.h"
#include "gemm/view.h"

namespace gemm {

/// Bytes that belong together, and lie in several places.
using Pieces = std::span<const std::span<const std::byte>>;

inline int64_t SizeOf(Pieces pieces) {
  int64_t bytes = 0;
  for (const auto piece : pieces) bytes += std::ssize(piece);
  return bytes;
}

/// Gives the end of the copy. GCC 12 makes a plain loop of ranges::copy, and memmove of this.
inline std::byte* CopyBytes(std::span<const std::byte> from, std::byte* to) {
  return std::copy_n(from.data(), from.size(), to);
}

inline void Concatenate(Pieces pieces, std::byte* to) {
  for (const auto piece : pieces) to = CopyBytes(piece, to);
}

/// Reads a checked view as if it had no gaps, a part at a time, so that sending it needs no copy
/// of the whole.
class Packer {
 public:
  explicit Packer(const View& view);
  explicit Packer(std::span<const std::byte> bytes)
      : base_(bytes.data()), lines_(ByteRuns::Of({0, std::ssize(bytes)})) {}

  int64_t size() const { return lines_.bytes(); }

  /// Fills `out` from byte `offset` on. A large range takes several threads.
  void Read(int64_t offset, std::span<std::byte> out) const;

  /// Copies `runs` to `out`, on this thread.
  void Read(const ByteRuns& runs, std::byte* out) const;

  /// `range` where it lies, if the view has no gaps. Otherwise it is empty.
  std::span<const std::byte> InPlace(const ByteRange& range) const;

 private:
  const std::byte* base_;
  ByteRuns lines_;
};

/// Writes a checked view as if it had no gaps.
class Unpacker {
 public:
  /// What lies outside `part` is dropped. Unless that is whole, the view is one column-major
  /// matrix.
  explicit Unpacker(const MutableView& view, Part part = {});

  int64_t size() const { return lines_.bytes(); }

  /// Copies `data` to `runs`, which are as long, on this thread.
  void Write(const ByteRuns& runs, Pieces data) const;

  /// All of its bytes, if it may write them all and the view has no gaps. Otherwise it is empty.
  std::span<std::byte> InPlace() const {
    if (lines_.run_bytes != size() || !part_.whole) return {};
    return {base_ + lines_.offset, static_cast<size_t>(size())};
  }

 private:
  void WriteRun(const ByteRange& run, const std::byte* from) const;

  std::byte* base_;
  ByteRuns lines_;
  ViewSpec spec_;
  Part part_;
};

/// Copies between checked views of the same type and shape that do not overlap. Large ones take
/// several threads. `part` is as for an Unpacker, and with one `from` is packed and column-major.
void CopyView(const MutableView& to, const View& from, Part part = {});

/// A hash of all the packed bytes. Many take several threads.
size_t HashOf(const Packer& bytes);

}  // namespace gemm
