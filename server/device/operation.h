// The things that a device can do. Every product is a sequence of them.
#pragma once

#include <cstddef>
#include <variant>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/matrix/strided.h"
#include "gemm/activation.h"
#include "gemm/scalar.h"

namespace gemm {

/// A view of host or device memory. Never empty; a null base means "absent".
struct Tile {
  std::byte* base = nullptr;
  Strided view;

  constexpr explicit operator bool() const { return base != nullptr; }
  constexpr std::byte* first() const { return base + (view.offset * SizeOf(view.type)); }
  Tile Block(const Shape& origin, const Shape& extent) const {
    return {base, view.Block(origin, extent)};
  }
  Tile Transposed() const { return {base, view.Transposed()}; }
};

/// Host to device, between tiles of the same type, shape and layout.
struct Upload {
  Tile to;
  Tile from;
};

/// Device to host, likewise.
struct Download {
  Tile to;
  Tile from;
};

/// Up to this size, starting a copy takes longer than making it.
inline constexpr int64_t kSmallCopyBytes = 256 * kKiB;

/// Between tiles of the same type and shape, in any layouts. `from` may broadcast.
struct TileCopy {
  Tile to;
  Tile from;

  int64_t bytes() const { return to.view.shape.elements() * SizeOf(to.view.type); }
};

/// One or more copies of a few MiB at most, at the cost of one: to the device, from it or the host.
struct Gather {
  std::vector<TileCopy> copies;
};

/// Likewise, from the device to the host.
struct Scatter {
  std::vector<TileCopy> copies;
};

/// Converts, transposes and pads on the device. Where `to` is larger, it is filled with zeros.
struct Repack {
  Tile to;
  Tile from;
  ElementType round_to;  ///< The compute type, which `to`'s type holds.
  bool conjugate = false;
};

/// d = alpha * a * b, plus d if `accumulate`. d is row-major, and the tiles are as the device's
/// Kernel asks. On integers alpha is 1.
struct Multiply {
  Tile d;
  Tile a;
  Tile b;
  Scalar alpha = 1;
  bool accumulate = false;
  bool tf32 = false;
};

/// d = activation(alpha * sums + beta * c + bias), worked out in `sum_type` and then rounded once.
/// Any of the three terms may be absent.
struct Finish {
  Tile d;
  Tile sums;
  Tile c;
  Tile bias;
  ElementType sum_type;
  Scalar alpha = 1;
  Scalar beta = 0;
  Activation activation = Activation::kNone;
};

using Operation = std::variant<Upload, Download, Gather, Scatter, Repack, Multiply, Finish>;

}  // namespace gemm
