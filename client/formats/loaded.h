#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/formats/extents.h"
#include "client/formats/input_file.h"
#include "client/formats/tensor_scale.h"
#include "gemm/matrix.h"
#include "gemm/view.h"

namespace gemm {

/// A matrix that has been read, and what keeps its bytes alive.
struct Loaded {
  View view;
  std::shared_ptr<void> owner;
  Extents extents;                       ///< A vector has one, and is viewed as one row.
  std::vector<std::string> notes{};      ///< What was skipped, or could have been read otherwise.
  std::optional<FileVersion> version{};  ///< Of the file that it was read from.
  std::optional<TensorScale> scale{};    ///< What `view` must yet be multiplied by.

  static Loaded Own(Matrix matrix, Extents extents) {
    auto owner = std::make_shared<Matrix>(std::move(matrix));
    return {owner->view(), owner, std::move(extents)};
  }
  static Loaded Own(Matrix matrix) {
    Extents extents = {matrix.rows(), matrix.cols()};
    return Own(std::move(matrix), std::move(extents));
  }
};

}  // namespace gemm
