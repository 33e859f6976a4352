#pragma once

#include <algorithm>
#include <cstdint>

#include "gemm/routine.h"

namespace gemm {

/// The elements of a matrix that mean something. The others stand for zeros or for mirror images.
struct Part {
  enum class Diagonal {
    kAny,
    kReal,  ///< Its imaginary parts stand for zeros.
    kUnit,  ///< It is not in the part, and stands for ones.
  };

  struct Rows {
    int64_t begin;
    int64_t end;
  };

  bool whole = true;
  Triangle triangle = Triangle::kLower;  ///< Unless it is whole.
  Diagonal diagonal = Diagonal::kAny;

  static constexpr Part Of(Triangle triangle, Diagonal diagonal = Diagonal::kAny) {
    return {false, triangle, diagonal};
  }

  /// Those that it has of one column of a matrix with `rows` rows.
  constexpr Rows RowsOf(int64_t col, int64_t rows) const {
    if (whole) return {0, rows};
    const int64_t unit = diagonal == Diagonal::kUnit ? 1 : 0;
    if (triangle == Triangle::kLower) return {std::min(col + unit, rows), rows};
    return {0, std::min(col + 1 - unit, rows)};
  }
};

}  // namespace gemm
