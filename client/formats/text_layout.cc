#include "client/formats/text_layout.h"

#include "client/formats/text_columns.h"
#include "client/formats/text_header.h"

namespace gemm {
namespace table {
namespace {

// Between whole numbers, a comma may lie inside one number instead.
void QuestionCommas(Top& top) {
  const int64_t indent = top.layout.indent();
  const SampledRow& first = top.rows.front();
  const auto rules_it_out = [](const Field& field) { return !IsWhole(field) || field.quoted; };
  if (first.width - indent < 2 || top.AnyField(indent, rules_it_out) ||
      first.line.text.find(", ") != std::string_view::npos) {
    return;
  }
  const std::string advice = Cat(top.options.Flag("decimal", "comma"), " for decimal commas, or ",
                                 top.options.Flag("separator", "comma"), " if they part numbers");
  const auto is_padded = [](const Field& one) { return one.text.size() > 1 && one.text[0] == '0'; };
  const auto refuse = [&](std::string_view cause) {
    Refuse(cause, ", so its commas may lie inside numbers; pass ", advice);
  };
  if (top.AnyField(indent + 1, is_padded) && std::ranges::none_of(top.FirstColumn(), is_padded)) {
    refuse("it has whole numbers with a 0 before them");
  }
  const auto is_minus_zero = [](const Field& one) { return one.text == "-0"; };
  if (first.width == 2 && std::ranges::any_of(top.FirstColumn(), is_minus_zero))
    refuse("it has -0");
  if (first.width == 2 && top.options.by_extension == Separator::kTab) refuse("it has no tabs");
  if (top.above.empty() || top.options.skip_lines || top.layout.row_names) return;
  const SampledRow& labels = top.above.back();
  if (labels.line.number + 1 != first.line.number || labels.written >= first.width) return;
  if (labels.width > 1 && labels.line.text.find(", ") == std::string_view::npos) {
    refuse(Cat("line ", labels.line.number, " has ", labels.width, " names for ", first.width,
               " fields"));
  }
  if (first.width == 2)
    top.Note("read two columns; for one, pass ", top.options.Flag("decimal", "comma"));
}

TableLayout Find(std::string_view text, Top top) {
  const TextOptions& options = top.options;
  TableLayout& layout = top.layout;
  const bool finds_header = !options.skip_lines;
  if (finds_header) {
    top.above = top.rows.first(CountPreamble(top.rows));
    top.rows = top.rows.subspan(top.above.size());
  }
  layout.margin = std::ranges::min(top.rows, {}, &SampledRow::lead).lead;
  if (top.header() != nullptr) layout.margin = std::min(layout.margin, top.header()->lead);
  const bool printed = finds_header && IsPrintedDataFrame(top);
  if (printed || (finds_header && BeginsWithNumericHeader(top))) {
    top.above = {top.rows.data() - top.above.size(), top.above.size() + 1};
    top.rows = top.rows.subspan(1);
  }
  if (finds_header) NoteSkippedLines(top);

  layout.row_names = options.row_names ? *options.row_names : printed || HasRowNames(top);
  if (layout.margin > 0) top.Note("skipped ", layout.margin, " empty column(s) at the left");
  if (layout.row_names) {
    top.Note("skipped the first column as row names, such as ",
             Quote(top.FirstColumn().front().text));
  }
  if (finds_header) QuestionFirstRow(top);
  if (!options.separator && layout.separator == Separator::kComma) QuestionCommas(top);

  const SampledRow& first = top.rows.front();
  layout.body = text.substr(first.line.text.data() - text.data());
  layout.first_line = first.line.number;
  layout.has_header = top.header() != nullptr;
  // A column that has a name and no values is missing, not left over.
  const int64_t width =
      layout.has_header ? std::max(top.header()->width, first.width) : first.width;
  layout.columns = std::max<int64_t>(width - layout.indent(), 1);
  if (layout.has_header) ExamineLastColumns(top);
  return layout;
}

}  // namespace
}  // namespace table

TableLayout FindLayout(std::string_view text, const TextOptions& options) {
  const Sample sample = TakeSample(text, options);
  if (sample.rows.empty()) Refuse("it has no numbers");
  const TableLayout known{.separator = sample.separator,
                          .first_comment = sample.first_comment,
                          .first_hollow = sample.first_hollow};
  return table::Find(text, {options, sample.skipped, sample.rows, known});
}

}  // namespace gemm
