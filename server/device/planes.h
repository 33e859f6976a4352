// Wide numbers as sums of narrow parts that tensor cores can multiply. Shared by the planner, the
// CPU's loops and the CUDA kernels.
//
// A matrix is split into planes, one for each part, and a product is a sum of products of planes.
// The power of a pair is the sum of its planes' numbers. With n planes, only the pairs of a power
// below n are multiplied:
//
//   i32, i64  Plane p is byte p, and counts 256^p times. The other pairs wrap to nothing, so the
//             product is exact.
//   f32       Three bf16 numbers, each the nearest to what is left. The other pairs are together
//             at most 2^-23 of a product.
//   c64       As f32: a + bi is the row (a, b) in A, and the rows (a, -b) and (b, a) in B
//             transposed.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "common/matrix/element.h"
#include "server/device/operation.h"

namespace gemm {

/// Value is float, uint32_t or uint64_t.
template <class Value>
struct Parts {
  using Part = uint8_t;
  static constexpr int kCount = sizeof(Value);

  static constexpr bool AreExact(Value /*value*/) { return true; }
  static constexpr Part Of(Value value, int plane) { return static_cast<Part>(value >> 8 * plane); }
};

template <>
struct Parts<float> {
  using Part = uint16_t;  ///< The bits of a bf16.
  static constexpr int kCount = 3;

  /// Below 2^-103 a part could underflow. From 2^63 the products of small parts could overflow with
  /// either sign, and give NaN for an infinity.
  static constexpr bool AreExact(float value) {
    const float size = value < 0 ? -value : value;
    return size == 0 || (size >= 0x1p-103F && size < 0x1p63F);
  }

  static constexpr Part Of(float value, int plane) {
    const auto nearest = [](float rest) { return (std::bit_cast<uint32_t>(rest) + 0x8000) >> 16; };
    for (int earlier = 0; earlier < plane; ++earlier) {
      value -= std::bit_cast<float>(nearest(value) << 16);
    }
    return static_cast<Part>(nearest(value));
  }
};

/// Calls `visit(Value{})` for a compute type that has planes.
template <class Visitor>
constexpr auto VisitSplitType(ElementType type, Visitor visit) {
  if (type == ElementType::kI32) return visit(uint32_t{});
  return type == ElementType::kI64 ? visit(uint64_t{}) : visit(float{});
}

/// Planes lie as tensor cores read them. A chunk is 16 bytes of one row of one plane, along k. The
/// order is: a band of 8 rows, a pair of chunks along k, the plane, the chunk of that pair, the
/// row.
inline constexpr int kChunkBytes = 16;
inline constexpr int kBandRows = 8;
inline constexpr int kPairBytes = 2 * kBandRows * kChunkBytes;

/// Planes are padded with zeros to multiples of this many rows and columns, and cut only there.
inline constexpr int64_t kPlaneMultiple = 64;

template <class Value>
using Chunk = std::array<typename Parts<Value>::Part, kChunkBytes / sizeof(Parts<Value>::Of(0, 0))>;

/// The real numbers that an element becomes along k, and the rows that its row becomes.
constexpr int RealColumns(ElementType type) { return type == ElementType::kC64 ? 2 : 1; }
constexpr int RealRows(ElementType type, bool of_b) { return of_b ? RealColumns(type) : 1; }

/// The bytes of all planes for one element of A, or of B.
constexpr int64_t PlaneBytes(ElementType type, bool of_b) {
  const int64_t real = VisitSplitType(type, []<class Value>(Value) {
    return int64_t{Parts<Value>::kCount * sizeof(typename Parts<Value>::Part)};
  });
  return real * RealColumns(type) * RealRows(type, of_b);
}

/// The planes of A or of B transposed. The shape counts elements, and the strides bytes, so a Block
/// at multiples of kPlaneMultiple is that block's planes.
constexpr Strided PlanesView(ElementType type, bool of_b, const Shape& padded, int64_t offset = 0) {
  const int64_t row_bytes = padded.cols * PlaneBytes(type, of_b);
  return {.type = ElementType::kI8,
          .shape = padded,
          .offset = offset,
          .batch_stride = padded.batch > 1 ? padded.rows * row_bytes : 0,
          .row_stride = row_bytes,
          .col_stride = kBandRows * PlaneBytes(type, false)};
}

/// A tile of planes as the real matrix that it holds.
template <class Value>
struct RealPlanes {
  constexpr RealPlanes(const Tile& tile, ElementType type, bool of_b)
      : first(tile.first()),
        batch_bytes(tile.view.batch_stride),
        band_bytes(tile.view.row_stride / RealRows(type, of_b) * kBandRows),
        chunks{tile.view.shape.batch, tile.view.shape.rows * RealRows(type, of_b),
               tile.view.shape.cols * RealColumns(type) / int64_t{Chunk<Value>().size()}} {}

  /// `at.cols` counts chunks.
  constexpr std::byte* ChunkAt(const Shape& at, int plane) const {
    return first + (at.batch * batch_bytes) + (at.rows / kBandRows * band_bytes) +
           (((at.cols / 2 * Parts<Value>::kCount) + plane) * kPairBytes) +
           (((at.cols % 2 * kBandRows) + (at.rows % kBandRows)) * kChunkBytes);
  }

  std::byte* first;
  int64_t batch_bytes;
  int64_t band_bytes;
  Shape chunks;
};

/// The D of a product of planes, as a real matrix.
constexpr Tile RealResult(Tile d) {
  if (d.view.type != ElementType::kC64) return d;
  Strided& view = d.view;
  view.type = ElementType::kF32;
  view.shape.cols *= 2;
  view.offset *= 2;
  view.batch_stride *= 2;
  view.row_stride *= 2;
  view.col_stride = 1;
  return d;
}

/// Element `at` of the real matrix that `op` makes.
template <class Value>
GEMM_HOST_DEVICE Value ReadForSplit(const SplitPlanes& op, Shape at) {
  const Strided& from = op.from.view;
  const bool complex = std::is_same_v<Value, float> && op.type == ElementType::kC64;
  const bool second_row = complex && op.of_b && at.rows % 2 == 1;
  const bool second_column = complex && at.cols % 2 == 1;
  if (complex) at = {at.batch, op.of_b ? at.rows / 2 : at.rows, at.cols / 2};
  if (at.rows >= from.shape.rows || at.cols >= from.shape.cols) return 0;
  if constexpr (std::is_same_v<Value, float>) {
    if (!complex) return LoadElement<float>(from.type, op.from.base, from.Index(at));
    const auto value = LoadElement<Complex<float>>(from.type, op.from.base, from.Index(at));
    if (second_row == second_column) return value.real;
    return op.conjugate != (op.of_b && second_column) ? -value.imag : value.imag;
  } else {
    return LoadElement<std::make_signed_t<Value>>(from.type, op.from.base, from.Index(at));
  }
}

/// Writes chunk `at` of each plane, and says whether they hold their elements exactly.
template <class Value>
GEMM_HOST_DEVICE bool SplitChunk(const SplitPlanes& op, const RealPlanes<Value>& to,
                                 const Shape& at) {
  constexpr int kLength = Chunk<Value>().size();
  struct alignas(kChunkBytes) Aligned {
    Chunk<Value> parts;
  };
  std::array<Value, kLength> values;
  const Strided& from = op.from.view;
  const Shape first{at.batch, at.rows, at.cols * kLength};
  if (from.type == op.type && op.type != ElementType::kC64 && first.rows < from.shape.rows &&
      first.cols + kLength <=
          from.shape.cols) {  // The usual case, with no choice for each element.
    const Value* const elements = reinterpret_cast<const Value*>(op.from.base) + from.Index(first);
    for (int i = 0; i < kLength; ++i) values[i] = elements[i * from.col_stride];
  } else {
    for (int i = 0; i < kLength; ++i) {
      values[i] = ReadForSplit<Value>(op, {at.batch, at.rows, first.cols + i});
    }
  }
  bool exact = true;
  for (const Value value : values) exact &= Parts<Value>::AreExact(value);
  for (int plane = 0; plane < Parts<Value>::kCount; ++plane) {
    Aligned chunk;
    for (int i = 0; i < kLength; ++i) chunk.parts[i] = Parts<Value>::Of(values[i], plane);
    *reinterpret_cast<Aligned*>(to.ChunkAt(at, plane)) = chunk;
  }
  return exact;
}

}  // namespace gemm
