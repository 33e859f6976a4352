// Files that people try, but that must be converted first.
#pragma once

#include <string>
#include <string_view>

namespace gemm {

struct ForeignFormat {
  std::string_view what;       ///< "a Parquet file".
  std::string_view advice;     ///< The words before the command, if there is one.
  std::string_view python;     ///< A program that converts the file a to the file b.
  std::string_view extension;  ///< Of what that writes.
  std::string_view loading{};  ///< Lines that come before `python`.

  /// What the file is, and how to convert it. `path` is empty for a pipe.
  std::string Message(const std::string& path) const;
};

/// Whether it begins as the text that Octave's save writes, which may hold several variables.
bool IsOctaveText(std::string_view bytes);

/// Null if the contents are of none that is known.
const ForeignFormat* ForeignFormatOf(std::string_view bytes);

}  // namespace gemm
