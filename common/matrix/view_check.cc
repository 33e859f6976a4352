#include "common/matrix/view_check.h"

#include <algorithm>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

// Names the types under which `bytes` would be exactly `elements`.
std::string TypesThatFit(int64_t elements, int64_t bytes) {
  std::string names;
  for (const ElementType type : kElementTypes) {
    if (elements * SizeOf(type) == bytes) names = Cat(type, names.empty() ? "" : " or ", names);
  }
  return names.empty() ? "" : Cat("; as ", names, " it would fit");
}

}  // namespace

Strided CheckView(std::string_view name, const ViewSpec& view) {
  for (const auto& [field, value] :
       {std::pair{"rows", view.rows}, std::pair{"columns", view.cols},
        std::pair{"leading dimension", view.leading_dimension}, std::pair{"batch", view.batch},
        std::pair{"batch stride", view.batch_stride}, std::pair{"offset", view.offset}}) {
    if (value < 0 || value > kMaxBufferBytes) {
      Refuse(name, ": ", field, " is ", value, ", but must lie between 0 and 2^56");
    }
  }
  const bool by_rows = view.layout == Layout::kRowMajor;
  const int64_t inner = by_rows ? view.cols : view.rows;
  const int64_t outer = by_rows ? view.rows : view.cols;
  const Shape shape{view.batch, view.rows, view.cols};
  if (view.leading_dimension != 0 && view.leading_dimension < inner) {
    Refuse(name, ": leading dimension is ", view.leading_dimension, ", but a ",
           by_rows ? "row" : "column", "-major ", shape, " matrix needs at least ", inner);
  }
  if (shape.empty()) return {.type = view.type, .shape = shape};

  const int64_t leading = std::max(view.leading_dimension, inner);
  int64_t batch_stride = 0;
  if (view.batch > 1) {
    batch_stride =
        view.batch_stride != 0 ? view.batch_stride : CheckedMulAdd(outer, leading, 0, name);
  }
  const int64_t matrix_end = CheckedMulAdd(outer - 1, leading, inner + view.offset, name);
  const int64_t end = CheckedMulAdd(view.batch - 1, batch_stride, matrix_end, name);
  CheckedMulAdd(end, SizeOf(view.type), 0, name);
  PackedBytes(name, view);  // Matrices may overlap, so this can be the larger.

  const int64_t stride = outer > 1 ? leading : inner;
  return {.type = view.type,
          .shape = shape,
          .offset = view.offset,
          .batch_stride = batch_stride,
          .row_stride = by_rows ? stride : 1,
          .col_stride = by_rows ? 1 : stride};
}

Strided CheckView(std::string_view name, const ViewSpec& view, int64_t buffer_bytes) {
  const Strided strided = CheckView(name, view);
  const int64_t needed = strided.End() * SizeOf(view.type);
  if (view == PackedSpec(view)) {
    if (needed != buffer_bytes) {
      Refuse(name, ": a packed ", strided.shape, " ", view.type, " matrix has ", needed,
             " bytes, but its buffer has ", buffer_bytes,
             TypesThatFit(strided.End(), buffer_bytes));
    }
  } else if (needed > buffer_bytes) {
    Refuse(name, ": a ", strided.shape, " ", view.type, " matrix with leading dimension ",
           view.leading_dimension, ", batch stride ", view.batch_stride, " and offset ",
           view.offset, " needs ", needed, " bytes, but its buffer has ", buffer_bytes);
  }
  return strided;
}

void CheckWritable(std::string_view name, const Strided& view) {
  if (view.shape.empty() || view.shape.batch == 1) return;
  const Strided rows = view.layout() == Layout::kRowMajor ? view : view.Transposed();
  const int64_t matrix = ((rows.shape.rows - 1) * rows.row_stride) + rows.shape.cols;
  const int64_t across = ((rows.shape.batch - 1) * rows.batch_stride) + rows.shape.cols;
  const bool in_turn = rows.batch_stride >= matrix;
  const bool interleaved = rows.batch_stride >= rows.shape.cols && rows.row_stride >= across;
  if (!in_turn && !interleaved) {
    Refuse(name, ": batch stride is ", view.batch_stride,
           ", but matrices that are written must not overlap; ", matrix, " would do");
  }
}

Strided CheckOutput(std::string_view name, const Strided& result, Layout layout,
                    const SizedView& given) {
  const Strided view = CheckView(name, given.view, given.buffer_bytes);
  if (view.type != result.type || view.shape != result.shape) {
    Refuse(name, " is ", view.shape, " ", view.type, ", but must be ", result.shape, " ",
           result.type);
  }
  if (given.view.layout != layout) {
    Refuse(name, layout == Layout::kColMajor ? " is row-major, but must be column-major"
                                             : " is column-major, but must be row-major");
  }
  CheckWritable(name, view);
  return view;
}

ViewSpec PackedSpec(const ViewSpec& view) {
  return {.type = view.type,
          .rows = view.rows,
          .cols = view.cols,
          .layout = view.layout,
          .batch = view.batch};
}

int64_t PackedBytes(std::string_view name, const ViewSpec& view) {
  if (Shape{view.batch, view.rows, view.cols}.empty()) return 0;
  const int64_t matrix = CheckedMulAdd(view.rows, view.cols, 0, name);
  return CheckedMulAdd(CheckedMulAdd(view.batch, matrix, 0, name), SizeOf(view.type), 0, name);
}

std::string ToText(const Shape& shape) {
  return Cat(shape.batch == 1 ? "" : Cat(shape.batch, "x"), shape.rows, "x", shape.cols);
}

}  // namespace gemm
