#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/axes.h"
#include "client/formats/matrix_file.h"
#include "gemm/client.h"

namespace gemm {

/// Where a result goes: to a file, to a stored matrix, nowhere, or else to standard output.
struct Destination {
  std::optional<std::string> path{};
  std::string name{};
  bool discards = false;  ///< For /dev/null.

  /// A path, "@NAME" or "-". Throws kInvalidArgument.
  static Destination Parse(const std::string& text);

  bool is_standard_output() const { return !path && name.empty() && !discards; }
};

/// Writes a file by its extension.
class ResultWriter {
 public:
  /// Throws kInvalidArgument now if a result like `result` could not be written there.
  ResultWriter(const Client& client, const Destination& destination, const ViewSpec& result,
               Extents extents);

  void Write(const Matrix& matrix);

  const Extents& extents() const { return extents_; }

 private:
  void WriteRowMajor(const Matrix& matrix);

  Client client_;
  Extents extents_;
  std::string name_;
  bool discards_;
  std::optional<MatrixFile> file_;
};

/// Prints the JSON object `record` with more keys: each has the elements of a matrix, in lists
/// nested as `extents` are.
void PrintWithValues(std::string record, const std::vector<std::pair<std::string_view, View>>& keys,
                     const Extents& extents);

}  // namespace gemm
