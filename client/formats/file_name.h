// What a file's name says.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace gemm {

enum class Format { kNpy, kNpz, kMat, kHdf5, kMatrixMarket, kSafetensors, kRaw, kCsv, kTsv, kTxt };

inline bool IsTable(Format format) { return format >= Format::kCsv; }

/// Whether it holds its arrays by name.
inline bool HasNames(Format format) {
  return format == Format::kNpz || format == Format::kMat || format == Format::kHdf5 ||
         format == Format::kSafetensors;
}

/// "F.csv", "F.csv.gz", "F.npz:NAME" or "F.bin:DESCRIPTION".
struct FileName {
  std::string path;
  std::optional<std::string> detail{};

  static FileName Parse(std::string_view text);

  /// By the extension before any of compression, in any case.
  std::optional<Format> format() const;

  /// Such as ".gz", or empty.
  std::string compression() const;

  /// Whether it may hold a table in text, as far as its name tells.
  bool MayBeTable() const;
};

}  // namespace gemm
