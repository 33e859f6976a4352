#pragma once

#include <memory>
#include <utility>
#include <variant>

#include "gemm/job.h"
#include "gemm/matrix.h"
#include "gemm/stored_matrix.h"
#include "gemm/view.h"

namespace gemm {

/// Anything that can be multiplied. It borrows the memory of a view, and keeps that of a Matrix
/// alive.
class Operand {
 public:
  Operand(const View& view) : source_(view) {}
  Operand(const MutableView& view) : source_(View(view)) {}
  Operand(const Matrix& matrix) : source_(matrix.view()), owner_(matrix.owner_) {}
  Operand(StoredMatrix matrix) : source_(std::move(matrix)) {}
  Operand(const Job& job) : source_(job.result()) {}  ///< It need not have ended.

 private:
  friend struct StoredAccess;
  std::variant<View, StoredMatrix> source_;
  std::shared_ptr<void> owner_;
};

}  // namespace gemm
