#pragma once

#include <tuple>

#include "common/matrix/strided.h"

namespace gemm {

/// What a repacked replica holds: one view of its buffer, as Repack, SplitPlanes or MeasureRows
/// writes it to another.
struct Form {
  Strided from;
  Strided to;  ///< Packed by rows, and padded with zeros where it is larger.
  ElementType round_to = ElementType::kF64;
  bool conjugate = false;
  bool planes = false;    ///< Of `round_to`.
  bool measures = false;  ///< Of its rows.

  int64_t bytes() const { return to.shape.batch * to.shape.rows * to.row_stride * SizeOf(to.type); }

  bool operator==(const Form& other) const {
    const auto fields = [](const Strided& view) {
      return std::tie(view.type, view.shape, view.offset, view.batch_stride, view.row_stride,
                      view.col_stride);
    };
    return fields(from) == fields(other.from) && fields(to) == fields(other.to) &&
           round_to == other.round_to && conjugate == other.conjugate && planes == other.planes &&
           measures == other.measures;
  }
};

}  // namespace gemm
