// The top of a table while its layout is worked out, and what its fields look like.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "client/formats/number.h"
#include "client/formats/text_layout.h"
#include "client/formats/text_sample.h"

namespace gemm::table {

using Rows = std::span<const SampledRow>;
using Fields = std::span<const Field>;

bool IsOfKind(const Field& field, FieldKind kind);
bool IsWhole(const Field& field);
bool IsFraction(const Field& field);

/// Its fields from the column `first` on.
Fields From(const SampledRow& row, int64_t first);

/// Whole numbers that rise, as labels do.
struct Rise {
  int64_t first = 0;
  bool by_one = true;

  static std::optional<Rise> Of(Fields fields);
};

bool CountsFrom(Fields fields, int64_t first);

/// A sample's rows, parted into those above the table and those of it.
struct Top {
  const TextOptions& options;
  Rows above;
  Rows rows;           ///< Never empty.
  TableLayout layout;  ///< As far as it is known.

  /// The last row above the table, if it has a field for each column.
  const SampledRow* header() const;

  std::vector<Field> FirstColumn(size_t from_row = 0) const;

  template <class Predicate>
  bool AnyField(int64_t from_column, Predicate predicate) const {
    return std::ranges::any_of(rows, [&](const SampledRow& row) {
      return std::ranges::any_of(From(row, from_column), predicate);
    });
  }

  template <class... Parts>
  void Note(const Parts&... parts) {
    layout.notes.push_back(Cat(parts...));
  }
};

}  // namespace gemm::table
