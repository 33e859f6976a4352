// Which format a file's name stands for.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "client/formats/text_table.h"
#include "common/text.h"

namespace gemm {

struct FileFormat {
  enum class Kind { kNpy, kRaw, kText };
  Kind kind;
  Separator separator = Separator::kComma;

  /// Throws kInvalidArgument for an extension that it does not know.
  static FileFormat Of(std::string_view path) {
    std::string extension = std::filesystem::path(path).extension();
    for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    if (extension == ".npy") return {Kind::kNpy};
    if (extension == ".bin") return {Kind::kRaw};
    if (extension == ".csv") return {Kind::kText, Separator::kComma};
    if (extension == ".tsv") return {Kind::kText, Separator::kTab};
    if (extension == ".txt") return {Kind::kText, Separator::kSpaces};
    Refuse("its name does not end in .npy, .csv, .tsv, .txt or .bin");
  }
};

}  // namespace gemm
