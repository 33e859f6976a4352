#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "client/formats/extension.h"
#include "client/formats/file.h"
#include "gemm/matrix.h"

namespace gemm {

/// Where a result goes: a file, written by its extension, or else standard output.
class ResultWriter {
 public:
  /// Throws kInvalidArgument now if a result like `result` could not be written there.
  ResultWriter(const std::optional<std::string>& path, const ViewSpec& result);

  /// `shape` is the result's, with the axes that NumPy would give it.
  void Write(const Matrix& matrix, std::span<const int64_t> shape);

 private:
  FileFormat format_{FileFormat::Kind::kText};
  std::optional<OutputFile> file_;
};

}  // namespace gemm
