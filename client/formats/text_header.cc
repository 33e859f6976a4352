#include "client/formats/text_header.h"

#include <iterator>

namespace gemm::table {
namespace {

bool IsYear(const Field& field) {
  return IsWhole(field) && field.text.size() == 4 && field.text >= "1800" && field.text <= "2100";
}

// Whether it has names and no numbers. Among rows with names, one name is not enough for that.
bool IsLabels(const SampledRow& row, const SampledRow& model) {
  const bool has_only_its_name = model.named && row.named && row.width == model.width;
  return row.numbers == 0 && row.words > (has_only_its_name ? 1 : 0);
}

// Such as "about 1.5".
bool EndsInFraction(const Field& field) {
  const size_t space = field.text.rfind(' ');
  return space != std::string_view::npos && IsFraction({field.text.substr(space + 1)});
}

// R quotes the names of columns, even if they are numbers, and never a value.
bool HasQuotedNumbersAsHeader(const Top& top) {
  const auto is_name = [](const Field& field) {
    return field.quoted && field.text.find(',') == std::string_view::npos;
  };
  const auto has_bare_values = [&](const SampledRow& row) {
    return row.width > 0 && std::ranges::none_of(From(row, row.width > 1 ? 1 : 0), &Field::quoted);
  };
  return top.header() == nullptr && top.rows.size() > 1 && top.rows.front().width > 0 &&
         std::ranges::all_of(top.rows.front().fields, is_name) &&
         std::ranges::all_of(top.rows.subspan(1), has_bare_values);
}

// As pandas writes them: ",0,1,2". Without more than an empty corner, a value may be missing.
bool HasColumnNumbers(const Top& top) {
  const SampledRow& first = top.rows.front();
  if (top.header() != nullptr || top.rows.size() < 2 || first.lead != top.layout.margin + 1)
    return false;
  const Fields labels = From(first, first.lead);
  const std::vector<Field> names = top.FirstColumn(1);
  const auto is_name = [](const Field& field) { return IsOfKind(field, FieldKind::kWord); };
  const bool counted = (labels.size() > 1 && CountsFrom(labels, 0)) ||
                       (names.size() > 1 && CountsFrom(names, 0)) ||
                       (CountsFrom(labels, 0) && CountsFrom(names, 0)) ||
                       (CountsFrom(labels, 1) && names.size() > 1 && CountsFrom(names, 1));
  return counted || std::ranges::all_of(names, is_name);
}

[[noreturn]] void RefuseFirstRow(const Top& top, std::string_view cause) {
  const int64_t line = top.rows.front().line.number;
  Refuse("line ", line, " ", cause, ", and could be a header or data; pass ",
         top.options.Flag("skip-lines", line), " to skip it, or ",
         top.options.Flag("skip-lines", line - 1));
}

// As in the second level of a header from pandas.
void QuestionRowWithoutName(const Top& top) {
  const auto lacks_name = [&](const SampledRow& row) { return row.lead > top.layout.margin; };
  if (top.layout.row_names && lacks_name(top.rows.front()) && !lacks_name(top.rows.back()))
    RefuseFirstRow(top, "has no row name");
}

}  // namespace

size_t CountPreamble(Rows rows) {
  const auto model = std::ranges::max_element(
      rows, {}, [](const SampledRow& row) { return std::pair(row.numbers, !row.named); });
  if (model->numbers == 0) return 0;
  const auto is_labels = [&](const SampledRow& row) { return IsLabels(row, *model); };
  auto row = rows.begin();
  for (; row != model; ++row) {
    const bool header_follows = std::any_of(row + 1, model, is_labels);
    const bool gap_follows = model->line.number - row->line.number > model - row;
    const bool narrower = row->width < model->width;
    bool skipped = is_labels(*row) || (narrower && header_follows && row->numbers == 0);
    if (row->words > 0 && model->named) {
      skipped = skipped || (narrower && (header_follows || gap_follows));
    } else if (row->words > 0) {
      const bool prose = row->words > 1 && row->words > row->numbers;
      skipped = skipped || prose || (row->named && (header_follows || narrower));
    }
    const bool follows_header = row != rows.begin() && (row - 1)->width == model->width &&
                                (row - 1)->line.number + 1 == row->line.number;
    if (!skipped || (follows_header && std::ranges::any_of(row->fields, EndsInFraction))) break;
  }
  // Below a header, a name and empty fields are a row whose values are missing.
  const auto header = std::find_if(std::reverse_iterator(row), rows.rend(), [&](const auto& one) {
    return one.width > 1 || one.written < model->width;
  });
  if (model->named && header != rows.rend() && header->width == model->width) row = header.base();
  return row - rows.begin();
}

// Between spaces, the corner above the row names leaves no field.
bool IsPrintedDataFrame(const Top& top) {
  const SampledRow& first = top.rows.front();
  if (top.layout.separator != Separator::kSpaces || top.rows.size() < 3 ||
      !first.line.text.starts_with(' ') || !CountsFrom(first.fields, 0) ||
      top.rows[1].width != first.width + 1) {
    return false;
  }
  return CountsFrom(top.FirstColumn(1), 0) ||
         std::ranges::all_of(top.rows.subspan(1), &SampledRow::named);
}

bool BeginsWithNumericHeader(const Top& top) {
  return HasQuotedNumbersAsHeader(top) || HasColumnNumbers(top);
}

void NoteSkippedLines(Top& top) {
  constexpr size_t kMostNotes = 5;
  for (const SampledRow& row : top.above.last(std::min(top.above.size(), kMostNotes))) {
    constexpr size_t kShown = 40;
    const std::string_view text = TrimBlanks(row.line.text);
    size_t length = std::min(text.size(), kShown);
    while (length < text.size() && length < 2 * kShown && (text[length] & 0xc0) == 0x80) ++length;
    top.Note("skipped line ", row.line.number, " as a ", &row == top.header() ? "header" : "title",
             ": ", Escape(text.substr(0, length)), length < text.size() ? "..." : "");
  }
  if (top.above.size() > kMostNotes)
    top.Note("skipped ", top.above.size() - kMostNotes, " more above");
}

// pandas names columns 0, 1, 2, and people name them by years. Rows that have names seldom lack a
// header.
void QuestionFirstRow(Top& top) {
  if (top.header() != nullptr) {
    QuestionRowWithoutName(top);
    // Across a gap, it may be a title that only happens to fit.
    if (top.header()->line.number + 1 == top.rows.front().line.number) return;
  }
  const Fields first = From(top.rows.front(), top.layout.indent());
  if (first.empty() || top.rows.size() < 2 || !std::ranges::all_of(first, IsWhole)) return;
  const Fields next = From(top.rows[1], top.layout.indent());
  const bool stands_out = !next.empty() && std::ranges::all_of(next, IsFraction);
  const bool rises = Rise::Of(first).has_value();
  const bool from_zero = CountsFrom(first, 0);
  const bool years = (first.size() > 1 || stands_out) && std::ranges::all_of(first, IsYear) &&
                     !std::ranges::all_of(next, IsYear);
  if (years && top.layout.row_names) RefuseFirstRow(top, "has years");
  if (from_zero && stands_out && first.size() > 2) RefuseFirstRow(top, "counts up from 0");
  const bool typed = top.layout.separator == Separator::kSpaces;
  if (years || top.layout.row_names || (from_zero && (!typed || stands_out || first.size() > 2)) ||
      (rises && stands_out && first.size() > 2)) {
    const int64_t line = top.rows.front().line.number;
    top.Note("took line ", line, " for data; if it names the columns, pass ",
             top.options.Flag("skip-lines", line));
  }
}

}  // namespace gemm::table
