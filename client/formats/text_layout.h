// Which part of a text file is data.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/text_options.h"

namespace gemm {

struct TableLayout {
  Separator separator = Separator::kComma;
  std::string_view body{};  ///< From the first row of data to the file's end.
  int64_t first_line = 1;
  int64_t margin = 0;  ///< Empty columns at the left.
  bool row_names = false;
  int64_t columns = 0;  ///< Of numbers, in the first row.
  int64_t remarks = 0;  ///< Columns of words after them.
  bool has_header = false;
  int64_t first_comment = 0;  ///< The lines of what else was skipped above the body, or 0.
  int64_t first_hollow = 0;
  std::vector<std::string> notes{};

  /// Fields before a row's first number.
  int64_t indent() const { return margin + (row_names ? 1 : 0); }
};

/// Looks at the first lines alone. Where they can be read in two ways, it takes the far likelier
/// one with a note, or else throws kInvalidArgument; either names the flag that settles it.
TableLayout FindLayout(std::string_view text, const TextOptions& options);

}  // namespace gemm
