#include "gemm/matrix.h"

#include <utility>

#include "client/src/api/matrix_memory.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {

Matrix::Matrix(const ViewSpec& spec) : spec_(PackedSpec(spec)) {
  const int64_t bytes = CheckView("the matrix", spec_).End() * SizeOf(spec_.type);
  owner_ = AllocateMatrixMemory(bytes);
  if (!owner_) {
    Fail(ErrorCode::kTooLarge, "this process cannot allocate ", FormatSize(bytes), " for a ",
         Shape{spec.batch, spec.rows, spec.cols}, " ", spec.type, " matrix");
  }
  bytes_ = {static_cast<std::byte*>(owner_.get()), static_cast<size_t>(bytes)};
}

Matrix::Matrix(Matrix&& other) noexcept { *this = std::move(other); }

Matrix& Matrix::operator=(Matrix&& other) noexcept {
  spec_ = std::exchange(other.spec_, {});
  bytes_ = std::exchange(other.bytes_, {});
  owner_ = std::exchange(other.owner_, {});
  return *this;
}

void Matrix::CheckType(ElementType type) const {
  if (type != spec_.type) Refuse("the matrix holds ", spec_.type, ", but was read as ", type);
}

size_t Matrix::IndexOf(int64_t row, int64_t col, int64_t batch_index) const {
  const Shape shape{batch(), rows(), cols()};
  if (row < 0 || row >= rows() || col < 0 || col >= cols() || batch_index < 0 ||
      batch_index >= batch()) {
    Refuse("row ", row, ", column ", col, " of matrix ", batch_index, " is outside ", shape);
  }
  return Strided::Packed(type(), shape, layout()).Index({batch_index, row, col});
}

}  // namespace gemm
