#include "gemm/matrix.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

// A fault for each small page would take longer than filling the matrix does.
void AskForHugePages(void* memory, int64_t bytes) {
  constexpr size_t kHugePage = 2 * kMiB;
  auto room = static_cast<size_t>(bytes);
  if (std::align(kHugePage, kHugePage, memory, room) == nullptr) return;
  madvise(memory, room / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace

Matrix::Matrix(const ViewSpec& spec) : spec_(PackedSpec(spec)) {
  const int64_t bytes = CheckView("the matrix", spec_).End() * SizeOf(spec_.type);
  void* memory = std::malloc(std::max<size_t>(bytes, 1));
  if (memory == nullptr) {
    Fail(ErrorCode::kTooLarge, "this process cannot allocate ", FormatSize(bytes), " for a ",
         Shape{spec.batch, spec.rows, spec.cols}, " ", spec.type, " matrix");
  }
  AskForHugePages(memory, bytes);
  owner_.reset(memory, std::free);
  bytes_ = {static_cast<std::byte*>(memory), static_cast<size_t>(bytes)};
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
