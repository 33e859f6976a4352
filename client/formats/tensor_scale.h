// The scale of a quantised tensor: a grid of numbers, each for one block of its elements.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/formats/extents.h"
#include "common/matrix/strided.h"
#include "gemm/matrix.h"
#include "gemm/view.h"

namespace gemm {

class TensorScale {
 public:
  enum class Lines { kRows, kColumns };

  /// `values` are f32 or f64, row-major, and have the axes `own`. `name` is for messages. Throws
  /// kInvalidArgument unless there is exactly one way to lay them over a tensor of `extents`.
  TensorScale(std::string name, const Matrix& values, const Extents& own, const Extents& extents);

  /// "'w_scale', one for each row".
  std::string Describe() const;

  /// Makes it the scale of the part of its tensor that begins at `origin`.
  void MoveTo(const Shape& origin) { origin_ = origin; }

  /// Makes it the scale of the same elements, taken row by row, as a matrix like `to`.
  void Reshape(const ViewSpec& from, const ViewSpec& to);

  /// One row with a value for each of the `lines` of `stored`, or nothing if it varies along them.
  /// The row has one value if that does for all lines, and is a batch only if it must be.
  std::optional<Matrix> ForEachOf(Lines lines, const ViewSpec& stored) const;

  /// The true values of `stored`, which is i8 or fp8, each rounded once to the real floating-point
  /// `type`. Throws kInvalidArgument if one is too large for that, or all are too small.
  Matrix MultiplyOut(const View& stored, ElementType type) const;

 private:
  double At(const Shape& place) const;

  std::string name_;
  ElementType type_;
  std::vector<double> values_;
  Shape grid_;
  Shape block_;  // How many matrices, rows and columns share a value.
  Shape origin_;
};

}  // namespace gemm
