#include "client/formats/tensor_scale.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <set>
#include <utility>

#include "client/formats/binary_array.h"
#include "client/formats/precision.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"
#include "common/os/parallel.h"

namespace gemm {
namespace {

constexpr int64_t kBlockSide = 128;
constexpr int64_t kRowsAtOnce = 64;

Shape ShapeOfArray(const Extents& extents) {
  const ViewSpec spec = SpecOf(ElementType::kI8, extents);
  return {spec.batch, spec.rows, spec.cols};
}

// How many elements share a value if the scale has the axes `own`, as many as the tensor has.
std::optional<Shape> BlockFor(const Extents& own, const Extents& extents, bool may_be_blocks) {
  // Matrices that share a value must be next to each other.
  int64_t matrices = 1;
  for (size_t axis = 0; axis + 2 < own.size(); ++axis) {
    if (own[axis] != 1 && (own[axis] != extents[axis] || matrices > 1)) return std::nullopt;
    if (own[axis] == 1) matrices *= std::max<int64_t>(extents[axis], 1);
  }
  const Shape grid = ShapeOfArray(own);
  const Shape all = ShapeOfArray(extents);
  if ((grid.rows == 1 || grid.rows == all.rows) && (grid.cols == 1 || grid.cols == all.cols)) {
    return Shape{matrices, grid.rows == 1 ? std::max<int64_t>(all.rows, 1) : 1,
                 grid.cols == 1 ? std::max<int64_t>(all.cols, 1) : 1};
  }
  if (may_be_blocks && grid.rows == CeilDiv(all.rows, kBlockSide) &&
      grid.cols == CeilDiv(all.cols, kBlockSide)) {
    return Shape{matrices, kBlockSide, kBlockSide};
  }
  return std::nullopt;
}

// The ways in which a scale's axes may stand for those of a tensor that has `axes`.
std::set<Extents> Alignments(const Extents& own, size_t axes) {
  if (std::ranges::count(own, 1) == std::ssize(own)) return {Extents(axes, 1)};
  if (own.size() == axes) return {own};
  if (own.size() > axes) return {};
  const auto with_ones = [](Extents some, size_t at, size_t count) {
    some.insert(some.begin() + static_cast<ptrdiff_t>(at), count, 1);
    return some;
  };
  const size_t missing = axes - own.size();
  return {with_ones(own, 0, missing), with_ones(own, own.size(), missing),
          with_ones(own, own.size() - 1, missing),
          with_ones(with_ones(own, own.size(), 1), 0, missing - 1)};
}

// Whether values lie in a type's range. Tiny ones lose their digits, which matters where there are
// no larger ones. Thread-safe.
class RangeWatch {
 public:
  explicit RangeWatch(ElementType type)
      : least_normal_(Holds(type, ElementType::kF64) ? 0 : PrecisionOf(type).least_normal) {}

  void See(double value, double rounded) {
    if (std::isfinite(value) && !std::isfinite(rounded)) overflows_ = true;
    std::atomic<bool>& seen = std::abs(value) < least_normal_ ? has_tiny_ : has_normal_;
    if (value != 0 && !seen) seen = true;
  }
  bool fits() const { return !overflows_ && (has_normal_ || !has_tiny_); }

 private:
  const double least_normal_;  // 0 where there is no wider type to advise.
  std::atomic<bool> overflows_ = false;
  std::atomic<bool> has_normal_ = false;
  std::atomic<bool> has_tiny_ = false;
};

}  // namespace

TensorScale::TensorScale(std::string name, const Matrix& values, const Extents& own,
                         const Extents& extents)
    : name_(std::move(name)), type_(values.type()) {
  // ModelOpt keeps an axis of 1 for each side of a block.
  const bool padded = extents.size() == 2 && own.size() == 4 && own[1] == 1 && own[3] == 1;
  const Extents plain = padded ? Extents{own[0], own[2]} : own;
  int readings = 0;
  for (const Extents& aligned : Alignments(plain, extents.size())) {
    if (const auto block = BlockFor(aligned, extents, aligned == plain)) {
      grid_ = ShapeOfArray(aligned);
      block_ = *block;
      ++readings;
    }
  }
  if (readings != 1) {
    Refuse("it is ", ShapeText(extents), " and its scale ", name_, " is ", ShapeText(own),
           readings > 1 ? ", so it is unclear along which axis that lies"
                        : ", which is not one for the tensor, nor one for each row, column or "
                          "128x128 block");
  }
  values_.resize(grid_.elements());
  for (int64_t i = 0; i < std::ssize(values_); ++i) {
    values_[i] = LoadElement<double>(type_, values.view().bytes().data(), i);
  }
}

std::string TensorScale::Describe() const {
  const auto part = [&]() -> std::string_view {
    if (grid_.rows == 1 && grid_.cols == 1) return grid_.batch == 1 ? "the tensor" : "each matrix";
    if (block_.rows == 1 && grid_.cols == 1) return "each row";
    if (block_.cols == 1 && grid_.rows == 1) return "each column";
    return block_.rows == 1 ? "each element" : "each 128x128 block";
  };
  return Cat(name_, ", one for ", part());
}

double TensorScale::At(const Shape& place) const {
  const int64_t matrix = (origin_.batch + place.batch) / block_.batch;
  const int64_t row = (matrix * grid_.rows) + ((origin_.rows + place.rows) / block_.rows);
  return values_[(row * grid_.cols) + ((origin_.cols + place.cols) / block_.cols)];
}

void TensorScale::Reshape(const ViewSpec& from, const ViewSpec& to) {
  const Shape shape{to.batch, to.rows, to.cols};
  std::vector<double> values(shape.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = At({i / from.cols / from.rows, i / from.cols % from.rows, i % from.cols});
  }
  values_ = std::move(values);
  grid_ = shape;
  block_ = {1, 1, 1};
  origin_ = {};
}

std::optional<Matrix> TensorScale::ForEachOf(Lines lines, const ViewSpec& stored) const {
  const Shape shape{stored.batch, stored.rows, stored.cols};
  if (shape.empty()) return std::nullopt;
  // 1 if the whole axis lies in one block.
  const auto needed = [&](int64_t Shape::* axis) {
    return (origin_.*axis % block_.*axis) + shape.*axis <= block_.*axis ? 1 : shape.*axis;
  };
  const auto across = lines == Lines::kRows ? &Shape::rows : &Shape::cols;
  if (needed(lines == Lines::kRows ? &Shape::cols : &Shape::rows) > 1) return std::nullopt;
  Matrix row({.type = type_, .rows = 1, .cols = needed(across), .batch = needed(&Shape::batch)});
  for (int64_t i = 0; i < row.batch() * row.cols(); ++i) {
    Shape place{i / row.cols(), 0, 0};
    place.*across = i % row.cols();
    StoreElement(type_, row.view().bytes().data(), i, At(place));
  }
  return row;
}

Matrix TensorScale::MultiplyOut(const View& stored, ElementType type) const {
  const Strided from = CheckView("the tensor", stored.spec(), std::ssize(stored.bytes()));
  const Shape shape = from.shape;
  Matrix product({.type = type, .rows = shape.rows, .cols = shape.cols, .batch = shape.batch});
  if (shape.empty()) return product;
  std::byte* out = product.view().bytes().data();
  RangeWatch range(type);
  InParallel(shape.batch * shape.rows, kRowsAtOnce, [&](int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; ++row) {
      for (Shape at{row / shape.rows, row % shape.rows, 0}; at.cols < shape.cols; ++at.cols) {
        const int64_t index = (row * shape.cols) + at.cols;
        const double value =
            LoadElement<double>(from.type, stored.bytes().data(), from.Index(at)) * At(at);
        StoreElement(type, out, index, value);
        range.See(value, LoadElement<double>(type, out, index));
      }
    }
  });
  if (!range.fits()) {
    Refuse("times its scale ", name_, " it has values outside the range of ", type,
           "; pass --dtype ", type == ElementType::kF16 ? "f32" : "f64");
  }
  return product;
}

}  // namespace gemm
