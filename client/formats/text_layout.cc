#include "client/formats/text_layout.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <iterator>
#include <span>

#include "client/formats/number.h"
#include "client/formats/text_sample.h"

namespace gemm {
namespace {

using Rows = std::span<const SampledRow>;
using Fields = std::span<const Field>;

bool IsWhole(const Field& field) {
  const std::string_view digits = field.text.substr(field.text.starts_with('-') ? 1 : 0);
  return !digits.empty() && digits.find_first_not_of("0123456789") == std::string_view::npos;
}

bool IsYear(const Field& field) {
  return IsWhole(field) && field.text.size() == 4 && field.text >= "1800" && field.text <= "2100";
}

bool IsOfKind(const Field& field, FieldKind kind) { return Classify(field.text) == kind; }
bool IsFraction(const Field& field) {
  return !IsWhole(field) && IsOfKind(field, FieldKind::kNumber);
}

Fields From(const SampledRow& row, int64_t first) {
  return Fields(row.fields).subspan(std::min<size_t>(first, row.fields.size()));
}

// Whole numbers that rise, as labels do.
struct Rise {
  int64_t first = 0;
  bool by_one = true;

  static std::optional<Rise> Of(Fields fields) {
    std::optional<Rise> rise;
    int64_t last = -1;
    for (const Field& field : fields) {
      int64_t value = -1;
      std::from_chars(field.text.data(), field.text.data() + field.text.size(), value);
      if (!IsWhole(field) || value <= last) return std::nullopt;
      rise = rise ? Rise{rise->first, rise->by_one && value - 1 == last} : Rise{value};
      last = value;
    }
    return rise;
  }
};

bool CountsFrom(Fields fields, int64_t first) {
  const std::optional<Rise> rise = Rise::Of(fields);
  return rise && rise->by_one && rise->first == first;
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

// How many rows above the table are titles, details of the export and headers. A row that could be
// one of the table's with a mistake in it is not.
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

bool IsNameOfIndex(const Field& field) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"id", "idx", "index", "row", "rows", "rowid", "row_id", "rowname", "rownames", "row.names",
       "row number", "no", "no.", "nr", "nr.", "obs", "#", "unnamed: 0"});
  return std::ranges::find(kNames, LowerCase(field.text)) != kNames.end();
}

class LayoutFinder {
 public:
  LayoutFinder(std::string_view text, const Sample& sample, const TextOptions& options)
      : text_(text), options_(options), above_(sample.skipped), rows_(sample.rows) {
    layout_.separator = sample.separator;
    layout_.first_comment = sample.first_comment;
    layout_.first_hollow = sample.first_hollow;
  }

  TableLayout Find() {
    if (!options_.skip_lines) SkipPreamble();
    layout_.margin = std::ranges::min(rows_, {}, &SampledRow::lead).lead;
    if (header() != nullptr) layout_.margin = std::min(layout_.margin, header()->lead);
    const bool printed = !options_.skip_lines && IsPrintedDataFrame();
    if (printed || (!options_.skip_lines && (HasQuotedNumbersAsHeader() || HasColumnNumbers()))) {
      above_ = {rows_.data() - above_.size(), above_.size() + 1};
      rows_ = rows_.subspan(1);
    }
    NoteSkippedLines();

    layout_.row_names = options_.row_names ? *options_.row_names : printed || HasRowNames();
    if (layout_.margin > 0) Note("skipped ", layout_.margin, " empty column(s) at the left");
    if (layout_.row_names) {
      Note("skipped the first column as row names, such as ", Quote(FirstColumn().front().text));
    }
    if (!options_.skip_lines) QuestionFirstRow();
    if (!options_.separator && layout_.separator == Separator::kComma) QuestionCommas();

    const SampledRow& first = rows_.front();
    layout_.body = text_.substr(first.line.text.data() - text_.data());
    layout_.first_line = first.line.number;
    // A column that has a name and no values is missing, not left over.
    const int64_t width =
        header() != nullptr ? std::max(header()->width, first.width) : first.width;
    layout_.columns = std::max<int64_t>(width - layout_.indent(), 1);
    layout_.has_header = header() != nullptr;
    if (layout_.has_header) ExamineLastColumns();
    return layout_;
  }

 private:
  template <class... Parts>
  void Note(const Parts&... parts) {
    layout_.notes.push_back(Cat(parts...));
  }

  // The last row above the table, if it has a field for each column.
  const SampledRow* header() const {
    if (above_.empty()) return nullptr;
    const SampledRow& last = above_.back();
    const SampledRow& first = rows_.front();
    const bool fits = last.width >= first.width && last.width <= first.written;
    return fits && (last.width == 1 || last.width - last.lead > 1 || last.lead == 1) ? &last
                                                                                     : nullptr;
  }

  std::vector<Field> FirstColumn(size_t from_row = 0) const {
    std::vector<Field> column;
    for (const SampledRow& row : rows_.subspan(from_row)) {
      const Fields fields = From(row, layout_.margin);
      column.push_back(fields.empty() ? Field{} : fields.front());
    }
    return column;
  }

  template <class Predicate>
  bool AnyField(int64_t from_column, Predicate predicate) const {
    return std::ranges::any_of(rows_, [&](const SampledRow& row) {
      return std::ranges::any_of(From(row, from_column), predicate);
    });
  }

  void SkipPreamble() {
    above_ = rows_.first(CountPreamble(rows_));
    rows_ = rows_.subspan(above_.size());
  }

  // Between spaces, the corner above the row names leaves no field.
  bool IsPrintedDataFrame() const {
    const SampledRow& first = rows_.front();
    if (layout_.separator != Separator::kSpaces || rows_.size() < 3 ||
        !first.line.text.starts_with(' ') || !CountsFrom(first.fields, 0) ||
        rows_[1].width != first.width + 1) {
      return false;
    }
    return CountsFrom(FirstColumn(1), 0) ||
           std::ranges::all_of(rows_.subspan(1), &SampledRow::named);
  }

  // R quotes the names of columns, even if they are numbers, and never a value.
  bool HasQuotedNumbersAsHeader() const {
    const auto is_name = [](const Field& field) {
      return field.quoted && field.text.find(',') == std::string_view::npos;
    };
    const auto has_bare_values = [&](const SampledRow& row) {
      return row.width > 0 &&
             std::ranges::none_of(From(row, row.width > 1 ? 1 : 0), &Field::quoted);
    };
    return header() == nullptr && rows_.size() > 1 && rows_.front().width > 0 &&
           std::ranges::all_of(rows_.front().fields, is_name) &&
           std::ranges::all_of(rows_.subspan(1), has_bare_values);
  }

  // As pandas writes them: ",0,1,2". Without more than an empty corner, a value may be missing.
  bool HasColumnNumbers() const {
    const SampledRow& first = rows_.front();
    if (header() != nullptr || rows_.size() < 2 || first.lead != layout_.margin + 1) return false;
    const Fields labels = From(first, first.lead);
    const std::vector<Field> names = FirstColumn(1);
    const auto is_name = [](const Field& field) { return IsOfKind(field, FieldKind::kWord); };
    const bool counted = (labels.size() > 1 && CountsFrom(labels, 0)) ||
                         (names.size() > 1 && CountsFrom(names, 0)) ||
                         (CountsFrom(labels, 0) && CountsFrom(names, 0)) ||
                         (CountsFrom(labels, 1) && names.size() > 1 && CountsFrom(names, 1));
    return counted || std::ranges::all_of(names, is_name);
  }

  void NoteSkippedLines() {
    if (options_.skip_lines) return;
    constexpr size_t kMostNotes = 5;
    for (const SampledRow& row : above_.last(std::min(above_.size(), kMostNotes))) {
      constexpr size_t kShown = 40;
      const std::string_view text = TrimBlanks(row.line.text);
      size_t length = std::min(text.size(), kShown);
      while (length < text.size() && length < 2 * kShown && (text[length] & 0xc0) == 0x80) ++length;
      Note("skipped line ", row.line.number, " as a ", &row == header() ? "header" : "title", ": ",
           Escape(text.substr(0, length)), length < text.size() ? "..." : "");
    }
    if (above_.size() > kMostNotes) Note("skipped ", above_.size() - kMostNotes, " more above");
  }

  [[noreturn]] void RefuseFirstColumn(std::string_view cause) const {
    Refuse("its first column ", cause, ", and could be row names or data; pass ",
           options_.Flag("row-names", "yes"), " to skip it, or ", options_.Flag("row-names", "no"));
  }

  // A row of units may leave the corner empty too, below a header that does not.
  bool CornerIsEmpty() const {
    return header() != nullptr && header()->lead == layout_.margin + 1 &&
           std::ranges::none_of(above_, [&](const SampledRow& row) {
             return row.width == header()->width && row.lead == layout_.margin;
           });
  }

  bool HasRowNames() {
    const int64_t width = (header() != nullptr ? above_ : rows_.first(1)).back().width;
    if (width - layout_.margin < 2) return false;
    const std::vector<Field> column = FirstColumn();
    const auto count = [&](FieldKind kind) {
      return std::ranges::count(column, kind, [](const Field& one) { return Classify(one.text); });
    };
    if (CornerIsEmpty()) {
      if (std::ranges::all_of(column, IsFraction)) RefuseFirstColumn("has no name in the header");
      return true;
    }
    const int64_t unnamed = above_.size() == 1 ? above_.back().lead - layout_.margin : 0;
    if (unnamed > 1 && header() != nullptr) {
      Refuse("its first ", unnamed, " columns have no name in the header, and could be row names",
             " or data; pass ", options_.Flag("row-names", "no"), ", and the slice [:,", unnamed,
             ":] to leave them out");
    }
    if (count(FieldKind::kNumber) == 0 && count(FieldKind::kWord) > 0) {
      // A lone row that begins with a word may have a mistyped number there.
      return rows_.size() > 1 || !above_.empty() || column.front().quoted;
    }
    const auto is_quoted = [](const Field& field) { return field.quoted; };
    if (std::ranges::all_of(column, is_quoted) && std::ranges::all_of(column, IsWhole) &&
        !AnyField(layout_.margin + 1, is_quoted)) {
      return true;  // As R writes them.
    }
    QuestionFirstColumn(column);
    return false;
  }

  void QuestionFirstColumn(Fields column) {
    const std::optional<Rise> rise = Rise::Of(column);
    const bool counts = rise && rise->by_one;
    const Fields names = header() != nullptr ? From(*header(), layout_.margin) : Fields();
    const bool called_index = !names.empty() && IsNameOfIndex(names.front());
    if (counts && called_index) {
      RefuseFirstColumn(Cat("is called ", Quote(names.front().text), " and counts the rows"));
    }
    const bool lacks_a_name = !above_.empty() && above_.back().words > 1 &&
                              above_.back().width == rows_.front().width - 1;
    if (lacks_a_name && column.size() > 1 && CountsFrom(column, 1)) {
      RefuseFirstColumn("counts the rows and has no name in the header");
    }
    const bool stands_out = AnyField(layout_.margin + 1, IsFraction);
    // Rows keep their numbers when they are sorted or filtered.
    const bool may_be_sorted = lacks_a_name && std::ranges::all_of(column, IsWhole);
    if (may_be_sorted && layout_.separator != Separator::kSpaces &&
        above_.back().line.text.find(", ") == std::string_view::npos) {
      if (stands_out || layout_.separator != Separator::kComma)
        RefuseFirstColumn("has no name in the header");
    }
    const size_t least_rows = counts && (stands_out || !names.empty()) ? 2 : 3;
    const bool rises = rise && (counts || stands_out) && column.size() >= least_rows;
    if (!rises && !called_index && !may_be_sorted) return;
    Note("took the first column for data; if it numbers the rows, pass ",
         options_.Flag("row-names", "yes"));
  }

  bool HoldsRemarks(int64_t column) const {
    bool has_word = false;
    for (const SampledRow& row : rows_) {
      const Fields fields = From(row, column);
      if (fields.empty() || fields.front().text.empty()) continue;
      if (!IsOfKind(fields.front(), FieldKind::kWord)) return false;
      has_word = true;
    }
    return has_word && rows_.size() > 1;
  }

  void ExamineLastColumns() {
    for (; layout_.columns > 1; --layout_.columns, ++layout_.remarks) {
      const int64_t last = layout_.indent() + layout_.columns - 1;
      const Fields name = From(*header(), last);
      if (name.empty()) return;
      if (!HoldsRemarks(last)) {
        if (!IsNameOfTotal(name.front().text)) return;
        Note("took the column ", Quote(name.front().text),
             " for data; the slice [:,:-1] leaves it out");
        return;
      }
      Note("skipped the column ", Quote(name.front().text), ", which has words and no numbers");
    }
  }

  // pandas names columns 0, 1, 2, and people name them by years. Rows that have names seldom lack a
  // header.
  void QuestionFirstRow() {
    if (header() != nullptr) {
      QuestionRowWithoutName();
      // Across a gap, it may be a title that only happens to fit.
      if (header()->line.number + 1 == rows_.front().line.number) return;
    }
    const Fields first = From(rows_.front(), layout_.indent());
    if (first.empty() || rows_.size() < 2 || !std::ranges::all_of(first, IsWhole)) return;
    const Fields next = From(rows_[1], layout_.indent());
    const bool stands_out = !next.empty() && std::ranges::all_of(next, IsFraction);
    const bool rises = Rise::Of(first).has_value();
    const bool from_zero = CountsFrom(first, 0);
    const bool years = (first.size() > 1 || stands_out) && std::ranges::all_of(first, IsYear) &&
                       !std::ranges::all_of(next, IsYear);
    if (years && layout_.row_names) RefuseFirstRow("has years");
    if (from_zero && stands_out && first.size() > 2) RefuseFirstRow("counts up from 0");
    const bool typed = layout_.separator == Separator::kSpaces;
    if (years || layout_.row_names || (from_zero && (!typed || stands_out || first.size() > 2)) ||
        (rises && stands_out && first.size() > 2)) {
      const int64_t line = rows_.front().line.number;
      Note("took line ", line, " for data; if it names the columns, pass ",
           options_.Flag("skip-lines", line));
    }
  }

  // As in the second level of a header from pandas.
  void QuestionRowWithoutName() const {
    const auto lacks_name = [&](const SampledRow& row) { return row.lead > layout_.margin; };
    if (layout_.row_names && lacks_name(rows_.front()) && !lacks_name(rows_.back()))
      RefuseFirstRow("has no row name");
  }

  [[noreturn]] void RefuseFirstRow(std::string_view cause) const {
    const int64_t line = rows_.front().line.number;
    Refuse("line ", line, " ", cause, ", and could be a header or data; pass ",
           options_.Flag("skip-lines", line), " to skip it, or ",
           options_.Flag("skip-lines", line - 1));
  }

  // Between whole numbers, a comma may lie inside one number instead.
  void QuestionCommas() {
    const int64_t indent = layout_.indent();
    const SampledRow& first = rows_.front();
    const auto rules_it_out = [](const Field& field) { return !IsWhole(field) || field.quoted; };
    if (first.width - indent < 2 || AnyField(indent, rules_it_out) ||
        first.line.text.find(", ") != std::string_view::npos) {
      return;
    }
    const std::string advice = Cat(options_.Flag("decimal", "comma"), " for decimal commas, or ",
                                   options_.Flag("separator", "comma"), " if they part numbers");
    const auto is_padded = [](const Field& one) {
      return one.text.size() > 1 && one.text[0] == '0';
    };
    const auto refuse = [&](std::string_view cause) {
      Refuse(cause, ", so its commas may lie inside numbers; pass ", advice);
    };
    if (AnyField(indent + 1, is_padded) && std::ranges::none_of(FirstColumn(), is_padded)) {
      refuse("it has whole numbers with a 0 before them");
    }
    const auto is_minus_zero = [](const Field& one) { return one.text == "-0"; };
    if (first.width == 2 && std::ranges::any_of(FirstColumn(), is_minus_zero)) refuse("it has -0");
    if (first.width == 2 && options_.by_extension == Separator::kTab) refuse("it has no tabs");
    if (above_.empty() || options_.skip_lines || layout_.row_names) return;
    const SampledRow& labels = above_.back();
    if (labels.line.number + 1 != first.line.number || labels.written >= first.width) return;
    if (labels.width > 1 && labels.line.text.find(", ") == std::string_view::npos) {
      refuse(Cat("line ", labels.line.number, " has ", labels.width, " names for ", first.width,
                 " fields"));
    }
    if (first.width == 2)
      Note("read two columns; for one, pass ", options_.Flag("decimal", "comma"));
  }

  const std::string_view text_;
  const TextOptions& options_;
  Rows above_;
  Rows rows_;  // Never empty.
  TableLayout layout_;
};

}  // namespace

TableLayout FindLayout(std::string_view text, const TextOptions& options) {
  const Sample sample = TakeSample(text, options);
  if (sample.rows.empty()) Refuse("it has no numbers");
  return LayoutFinder(text, sample, options).Find();
}

}  // namespace gemm
