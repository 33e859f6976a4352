// Writing a result in the format that a file's name says.
#pragma once

#include <string>

#include "client/formats/extents.h"
#include "client/formats/file_name.h"
#include "client/formats/output_file.h"
#include "gemm/matrix.h"

namespace gemm {

/// A file that takes a result once that is whole. Until then an old one stays as it is.
class MatrixFile {
 public:
  /// Throws now if a result like `result` could not be written there, or if the old file holds
  /// more than the one matrix that it replaces.
  MatrixFile(const FileName& name, const ViewSpec& result);

  /// `matrix` is row-major, and `extents` have as many elements.
  void Write(const Matrix& matrix, const Extents& extents);

 private:
  void CheckNothingElseIsLost();

  // Returns the metadata of a safetensors file.
  std::string CheckOldContents(std::string_view bytes) const;

  FileName name_;
  Format format_;
  std::string entry_;  // The result's name, in a format that has names.
  int64_t bytes_;
  std::string metadata_;
  OutputFile file_;
};

}  // namespace gemm
