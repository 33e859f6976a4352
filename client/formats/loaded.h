#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gemm/matrix.h"
#include "gemm/view.h"

namespace gemm {

/// A matrix that has been read, and what keeps its bytes alive.
struct Loaded {
  View view;
  std::shared_ptr<void> owner;
  int axes = 2;  ///< As NumPy counts them. A vector has 1, and is viewed as one row.
  std::vector<std::string> notes{};  ///< What was skipped that might have been meant as data.

  static Loaded Own(Matrix matrix, int axes = 2) {
    auto owner = std::make_shared<Matrix>(std::move(matrix));
    return {owner->view(), owner, axes};
  }
};

}  // namespace gemm
