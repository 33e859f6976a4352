// Which format a file has, and reading and writing it as that.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "client/formats/file.h"
#include "client/formats/loaded.h"
#include "client/formats/matrix_market.h"
#include "client/formats/text_options.h"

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
};

/// Reads any format but kRaw. A pipe, whose name says nothing, is known by its first bytes, and so
/// is a text file that has another format inside. Throws kInvalidArgument.
Loaded ReadMatrixFile(const FileName& name, const ReadOptions& options);

/// A file that takes a result once that is whole. Until then an old one stays as it is.
class MatrixFile {
 public:
  /// Throws now if a result like `result` could not be written there.
  MatrixFile(const FileName& name, const ViewSpec& result);

  /// `matrix` is row-major, and `extents` have as many elements.
  void Write(const Matrix& matrix, const Extents& extents);

 private:
  Format format_;
  std::string tensor_;
  OutputFile file_;
};

}  // namespace gemm
