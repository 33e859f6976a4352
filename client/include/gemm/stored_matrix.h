#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "gemm/view.h"

namespace gemm {

class RemoteMatrix;

/// A view of a matrix that the daemon holds. Copies and blocks share that matrix, which is freed
/// with the last of them unless it has a name. It may outlive its Client, and is thread-safe.
class StoredMatrix {
 public:
  const ViewSpec& spec() const { return spec_; }

  /// What was stored with the whole matrix, if anything.
  const ArrayShape& array_shape() const;

  /// Asks the daemon for a text that tells the whole matrix from any other that has had its name.
  /// It is the same through every handle, in any process, and after a restart.
  std::string Version() const;

  StoredMatrix Transposed() const { return {remote_, spec_.Transposed(), bytes_}; }

  /// A sub-matrix of each matrix in the batch; nothing is copied.
  StoredMatrix Block(int64_t row, int64_t col, int64_t height, int64_t width) const {
    return {remote_, spec_.Block(row, col, height, width, bytes_), bytes_};
  }

  /// Any other view of the whole matrix, of the same type. It is checked when it is used.
  StoredMatrix Viewed(const ViewSpec& spec) const { return {remote_, spec, bytes_}; }

 private:
  friend struct StoredAccess;
  StoredMatrix(std::shared_ptr<RemoteMatrix> remote, const ViewSpec& spec, int64_t bytes)
      : remote_(std::move(remote)), spec_(spec), bytes_(bytes) {}

  std::shared_ptr<RemoteMatrix> remote_;
  ViewSpec spec_;
  int64_t bytes_;
};

}  // namespace gemm
