#include "client/formats/text_columns.h"

#include <array>

namespace gemm::table {
namespace {

bool IsNameOfIndex(const Field& field) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"id", "idx", "index", "row", "rows", "rowid", "row_id", "rowname", "rownames", "row.names",
       "row number", "no", "no.", "nr", "nr.", "obs", "#", "unnamed: 0"});
  return std::ranges::find(kNames, LowerCase(field.text)) != kNames.end();
}

[[noreturn]] void RefuseFirstColumn(const Top& top, std::string_view cause) {
  Refuse("its first column ", cause, ", and could be row names or data; pass ",
         top.options.Flag("row-names", "yes"), " to skip it, or ",
         top.options.Flag("row-names", "no"));
}

// A row of units may leave the corner empty too, below a header that does not.
bool CornerIsEmpty(const Top& top) {
  return top.header() != nullptr && top.header()->lead == top.layout.margin + 1 &&
         std::ranges::none_of(top.above, [&](const SampledRow& row) {
           return row.width == top.header()->width && row.lead == top.layout.margin;
         });
}

void QuestionFirstColumn(Top& top, Fields column) {
  const std::optional<Rise> rise = Rise::Of(column);
  const bool counts = rise && rise->by_one;
  const Fields names = top.header() != nullptr ? From(*top.header(), top.layout.margin) : Fields();
  const bool called_index = !names.empty() && IsNameOfIndex(names.front());
  if (counts && called_index) {
    RefuseFirstColumn(top, Cat("is called ", Quote(names.front().text), " and counts the rows"));
  }
  const bool lacks_a_name = !top.above.empty() && top.above.back().words > 1 &&
                            top.above.back().width == top.rows.front().width - 1;
  if (lacks_a_name && column.size() > 1 && CountsFrom(column, 1)) {
    RefuseFirstColumn(top, "counts the rows and has no name in the header");
  }
  const bool stands_out = top.AnyField(top.layout.margin + 1, IsFraction);
  // Rows keep their numbers when they are sorted or filtered.
  const bool may_be_sorted = lacks_a_name && std::ranges::all_of(column, IsWhole);
  if (may_be_sorted && top.layout.separator != Separator::kSpaces &&
      top.above.back().line.text.find(", ") == std::string_view::npos) {
    if (stands_out || top.layout.separator != Separator::kComma)
      RefuseFirstColumn(top, "has no name in the header");
  }
  const size_t least_rows = counts && (stands_out || !names.empty()) ? 2 : 3;
  const bool rises = rise && (counts || stands_out) && column.size() >= least_rows;
  if (!rises && !called_index && !may_be_sorted) return;
  top.Note("took the first column for data; if it numbers the rows, pass ",
           top.options.Flag("row-names", "yes"));
}

bool HoldsRemarks(const Top& top, int64_t column) {
  bool has_word = false;
  for (const SampledRow& row : top.rows) {
    const Fields fields = From(row, column);
    if (fields.empty() || fields.front().text.empty()) continue;
    if (!IsOfKind(fields.front(), FieldKind::kWord)) return false;
    has_word = true;
  }
  return has_word && top.rows.size() > 1;
}

}  // namespace

bool HasRowNames(Top& top) {
  const int64_t width = (top.header() != nullptr ? top.above : top.rows.first(1)).back().width;
  if (width - top.layout.margin < 2) return false;
  const std::vector<Field> column = top.FirstColumn();
  const auto count = [&](FieldKind kind) {
    return std::ranges::count(column, kind, [](const Field& one) { return Classify(one.text); });
  };
  if (CornerIsEmpty(top)) {
    if (std::ranges::all_of(column, IsFraction))
      RefuseFirstColumn(top, "has no name in the header");
    return true;
  }
  const int64_t unnamed = top.above.size() == 1 ? top.above.back().lead - top.layout.margin : 0;
  if (unnamed > 1 && top.header() != nullptr) {
    Refuse("its first ", unnamed, " columns have no name in the header, and could be row names",
           " or data; pass ", top.options.Flag("row-names", "no"), ", and the slice [:,", unnamed,
           ":] to leave them out");
  }
  if (count(FieldKind::kNumber) == 0 && count(FieldKind::kWord) > 0) {
    // A lone row that begins with a word may have a mistyped number there.
    return top.rows.size() > 1 || !top.above.empty() || column.front().quoted;
  }
  const auto is_quoted = [](const Field& field) { return field.quoted; };
  if (std::ranges::all_of(column, is_quoted) && std::ranges::all_of(column, IsWhole) &&
      !top.AnyField(top.layout.margin + 1, is_quoted)) {
    return true;  // As R writes them.
  }
  QuestionFirstColumn(top, column);
  return false;
}

void ExamineLastColumns(Top& top) {
  for (; top.layout.columns > 1; --top.layout.columns, ++top.layout.remarks) {
    const int64_t last = top.layout.indent() + top.layout.columns - 1;
    const Fields name = From(*top.header(), last);
    if (name.empty()) return;
    if (!HoldsRemarks(top, last)) {
      if (!IsNameOfTotal(name.front().text)) return;
      top.Note("took the column ", Quote(name.front().text),
               " for data; the slice [:,:-1] leaves it out");
      return;
    }
    top.Note("skipped the column ", Quote(name.front().text), ", which has words and no numbers");
  }
}

}  // namespace gemm::table
