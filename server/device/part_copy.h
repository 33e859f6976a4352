// What the routines do to single elements, shared by the CPU's loops and the CUDA kernels.
#pragma once

#include <cmath>

#include "common/matrix/part.h"
#include "server/device/elementwise.h"

namespace gemm {

/// Converts, transposes, scales and clears. `to` is column-major. `from` has its shape, and is
/// either the same tile, or apart from it, or absent, which stands for zeros.
struct PartCopy {
  Tile to;
  Tile from{};
  Part part{};  ///< The rest becomes what it stands for in a triangular matrix.
  bool keeps_rest = false;
  bool conjugate = false;
  int exponent = 0;  ///< Of a power of two to multiply by.
  Tile exponents{};  ///< Are added to that. Like the next, they are broadcast to the shape.
  Tile factors{};    ///< More to multiply by.
};

enum class ColumnMeasure { kSquaredNorm, kLargestPart };

/// Adds an element, or the measure of some, to the measure of others.
GEMM_HOST_DEVICE inline double Merge(ColumnMeasure measure, double one, double other) {
  return measure == ColumnMeasure::kSquaredNorm ? one + other : std::fmax(one, other);
}
GEMM_HOST_DEVICE inline double Merge(ColumnMeasure measure, double one, const Tile& tile,
                                     const Shape& at) {
  const auto [real, imag] =
      LoadElement<Complex<double>>(tile.view.type, tile.base, tile.view.Index(at));
  const auto size = [=](double part) {
    return measure == ColumnMeasure::kSquaredNorm ? part * part : std::fabs(part);
  };
  return Merge(measure, one, Merge(measure, size(real), size(imag)));
}

template <class Value>
GEMM_HOST_DEVICE void CopyPartElement(const PartCopy& op, const Shape& at) {
  const auto load = [&](const Tile& tile) {
    return LoadElement<Value>(tile.view.type, tile.base, tile.view.Index(at));
  };
  const auto [begin, end] = op.part.RowsOf(at.cols, op.to.view.shape.rows);
  const bool inside = at.rows >= begin && at.rows < end;
  if (!inside && op.keeps_rest) return;
  const Part::Diagonal diagonal = at.rows == at.cols ? op.part.diagonal : Part::Diagonal::kAny;
  auto value = Convert<Value>(diagonal == Part::Diagonal::kUnit ? 1 : 0);
  if (inside && op.from) {
    value = load(op.from);
    if constexpr (kIsComplex<Value>) {
      if (diagonal == Part::Diagonal::kReal) value.imag = 0;
      if (op.conjugate) value.imag = -value.imag;
    }
    const Tile& more = op.exponents;
    const int exponent =
        op.exponent + (more ? reinterpret_cast<int32_t*>(more.base)[more.view.Index(at)] : 0);
    if (exponent != 0) value = TimesTwoTo(value, exponent);
    if (op.factors) value = Times(load(op.factors), value);
  }
  reinterpret_cast<Value*>(op.to.base)[op.to.view.Index(at)] = value;
}

}  // namespace gemm
