// Which part of a text file is data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/text/text_options.h"

namespace gemm {

/// A row or column at which the data may end, such as one of totals.
struct PossibleEnd {
  int64_t index = 0;  ///< How many come before it.
  std::string cause;
};

struct TableLayout {
  Separator separator = Separator::kComma;
  std::string_view body{};  ///< From the first row of data to the file's end.
  int64_t first_line = 1;
  int64_t typical_line = 1;  ///< Of the first row that looks as most do.
  int64_t lines_above = 0;   ///< Up to the last title or header.
  int64_t margin = 0;        ///< Empty columns at the left.
  int64_t row_names = 0;     ///< Columns of names after them,
  int64_t columns = 0;       ///< then of numbers,
  int64_t remarks = 0;       ///< then of words.
  bool has_header = false;
  bool double_spaced = false;
  std::optional<PossibleEnd> total_column{};
  int64_t first_comment = 0;  ///< The lines of what else was skipped above the body, or 0.
  int64_t first_hollow = 0;
  std::vector<std::string> notes{};

  /// Fields before a row's first number.
  int64_t indent() const { return margin + row_names; }
};

/// Looks at the first lines alone. Where they have two likely readings, it throws kInvalidArgument
/// with the flags that choose each.
TableLayout FindLayout(std::string_view text, const TextOptions& options);

}  // namespace gemm
