#include "gemm/view.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {

ViewSpec ViewSpec::Transposed() const {
  ViewSpec result = *this;
  std::swap(result.rows, result.cols);
  result.layout = layout == Layout::kRowMajor ? Layout::kColMajor : Layout::kRowMajor;
  return result;
}

ViewSpec ViewSpec::Block(int64_t row, int64_t col, int64_t height, int64_t width,
                         int64_t buffer_bytes) const {
  const Strided whole = CheckView("the matrix to take a block of", *this, buffer_bytes);
  if (row < 0 || col < 0 || height < 0 || width < 0 || height > rows - row || width > cols - col) {
    Refuse("a ", height, "x", width, " block at row ", row, ", column ", col,
           " does not lie inside a ", rows, "x", cols, " matrix");
  }
  ViewSpec block = *this;
  block.rows = height;
  block.cols = width;
  if (whole.shape.empty()) return block;
  const bool by_rows = layout == Layout::kRowMajor;
  block.leading_dimension = std::max(leading_dimension, by_rows ? cols : rows);
  if (batch_stride == 0) block.batch_stride = block.leading_dimension * (by_rows ? rows : cols);
  block.offset = whole.Index({0, row, col});
  return block;
}

}  // namespace gemm
