// Which format a file has, and reading and writing it as that.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "client/formats/checkpoint.h"
#include "client/formats/input_file.h"
#include "client/formats/loaded.h"
#include "client/formats/matrix_market.h"
#include "client/formats/output_file.h"
#include "client/formats/text/text_options.h"

namespace gemm {

enum class Format { kNpy, kMatrixMarket, kSafetensors, kRaw, kCsv, kTsv, kTxt };

/// "F.csv", "F.safetensors:TENSOR" or "F.bin:DESCRIPTION".
struct FileName {
  std::string path;
  std::optional<std::string> detail{};

  static FileName Parse(std::string_view text);

  /// By the extension, in any case.
  std::optional<Format> format() const;

  /// Whether it may hold a table in text, as far as its name tells.
  bool MayBeTable() const;
};

struct ReadOptions {
  TextOptions text{};
  int64_t max_dense_bytes = kDefaultMaxDenseBytes;
  ScaleOptions scale{};
  bool may_be_scalar = false;  ///< Whether an array with no axes will do.
};

/// Reads any format but kRaw. A pipe, whose name says nothing, is known by its first bytes, and so
/// is a text file that has another format inside. The result may view `file`. Throws
/// kInvalidArgument.
Loaded ReadMatrix(const FileName& name, const FileContents& file, const ReadOptions& options);

/// What `read` makes of one version of the file, in memory that no later change to the file
/// reaches. Throws as WithFile does.
Loaded LoadFile(const std::string& path, const std::function<Loaded(const FileContents&)>& read);

/// A file that takes a result once that is whole. Until then an old one stays as it is.
class MatrixFile {
 public:
  /// Throws now if a result like `result` could not be written there, or if the old file holds
  /// more than the one matrix that it replaces.
  MatrixFile(const FileName& name, const ViewSpec& result);

  /// `matrix` is row-major, and `extents` have as many elements.
  void Write(const Matrix& matrix, const Extents& extents);

 private:
  // Returns the metadata of an old safetensors file.
  std::string CheckNothingElseIsLost() const;

  std::string path_;
  Format format_;
  std::string tensor_;
  OutputFile file_;
};

}  // namespace gemm
