#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "client/formats/spelling.h"
#include "client/formats/text/text_lines.h"
#include "common/base/text.h"

namespace gemm {

/// What the user has said about a text file. The reader works out the rest.
struct TextOptions {
  std::optional<ElementType> type{};  ///< What numbers are read as; else f64 or c128.
  std::optional<Separator> separator{};
  std::optional<DecimalMark> decimal{};
  std::optional<int64_t> skip_lines{};
  std::optional<int64_t> row_names{};  ///< How many columns they take.
  std::optional<bool> comments{};
  /// The ranges of rows and columns that will be sliced from it. One that has an end, as ":-1"
  /// does, says where the data ends.
  std::array<std::string, 2> slice{":", ":"};
  std::string_view slice_follows = "the file's name";  ///< For messages.
  std::optional<Separator> by_extension{};             ///< What the file's name suggests.
  std::string scope{};  ///< "a=" if a flag must say which operand it is for.

  /// The flag that gives this file a setting, for messages.
  template <class Value>
  std::string Flag(std::string_view name, const Value& value) const {
    return Cat("--", name, " ", scope, value);
  }

  std::string RowNamesFlag(int64_t columns) const {
    return columns > 1 ? Flag("row-names", columns)
                       : Flag("row-names", columns == 1 ? "yes" : "no");
  }

  bool has_comments() const { return comments.value_or(true); }
};

}  // namespace gemm
