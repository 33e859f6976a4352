#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <variant>

#include "gemm/matrix.h"
#include "gemm/view.h"

namespace gemm {

class RemoteMatrices;

/// A view of a matrix that the daemon holds. Copies and blocks share that matrix, which is freed
/// with the last of them. It may outlive its Client, and is thread-safe.
class StoredMatrix {
 public:
  const ViewSpec& spec() const { return spec_; }

  StoredMatrix Transposed() const { return {remote_, spec_.Transposed(), bytes_}; }

  /// A sub-matrix of each matrix in the batch; nothing is copied.
  StoredMatrix Block(int64_t row, int64_t col, int64_t height, int64_t width) const {
    return {remote_, spec_.Block(row, col, height, width, bytes_), bytes_};
  }

 private:
  friend struct StoredAccess;
  StoredMatrix(std::shared_ptr<const RemoteMatrices> remote, const ViewSpec& spec, int64_t bytes)
      : remote_(std::move(remote)), spec_(spec), bytes_(bytes) {}

  std::shared_ptr<const RemoteMatrices> remote_;
  ViewSpec spec_;
  int64_t bytes_;
};

/// Anything that can be multiplied. It borrows the memory of a view, and keeps that of a Matrix
/// alive.
class Operand {
 public:
  Operand(const View& view) : source_(view) {}
  Operand(const MutableView& view) : source_(View(view)) {}
  Operand(const Matrix& matrix) : source_(matrix.view()), owner_(matrix.owner_) {}
  Operand(StoredMatrix matrix) : source_(std::move(matrix)) {}

 private:
  friend struct StoredAccess;
  std::variant<View, StoredMatrix> source_;
  std::shared_ptr<void> owner_;
};

}  // namespace gemm
