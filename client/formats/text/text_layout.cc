#include "client/formats/text/text_layout.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <span>
#include <utility>

#include "client/formats/number.h"
#include "client/formats/text/text_separator.h"

namespace gemm {
namespace {

using Fields = std::span<const Field>;
using std::ranges::all_of;
using std::ranges::any_of;
using std::ranges::none_of;

bool IsNumeric(const Field& field) { return Classify(field.text) == FieldKind::kNumber; }
bool IsWord(const Field& field) { return Classify(field.text) == FieldKind::kWord; }

bool IsWhole(const Field& field) {
  const std::string_view digits = field.text.substr(field.text.starts_with('-') ? 1 : 0);
  return !digits.empty() && digits.find_first_not_of("0123456789") == std::string_view::npos;
}

bool IsFraction(const Field& field) { return !IsWhole(field) && IsNumeric(field); }

bool IsYear(const Field& field) {
  return IsWhole(field) && field.text.size() == 4 && field.text >= "1800" && field.text <= "2100";
}

// Whether they are whole numbers that rise, as labels do: by one from `first`, if that is given.
bool Rises(Fields fields, std::optional<int64_t> first = std::nullopt) {
  int64_t last = first.value_or(0) - 1;
  for (const Field& field : fields) {
    int64_t value = -1;
    std::from_chars(field.text.data(), field.text.data() + field.text.size(), value);
    if (!IsWhole(field) || value <= last || (first && value - 1 != last)) return false;
    last = value;
  }
  return !fields.empty();
}

// How much they look like labels: 2 if they rise by one, 1 if they rise at all, or else 0.
int Regularity(Fields fields) {
  if (!Rises(fields)) return 0;
  return Rises(fields, ParseInteger(fields.front().text)) ? 2 : 1;
}

bool CountsUp(Fields fields) { return fields.size() > 2 && (Rises(fields, 0) || Rises(fields, 1)); }

// Words, and nothing that could be meant as a number, as "5 euros" is. A date is a word.
bool AreNames(Fields column) {
  const auto is_amount = [](const Field& field) {
    return std::ranges::count(field.text, ' ') < 2 &&
           IsNumeric({field.text.substr(0, field.text.find(' '))});
  };
  return any_of(column, IsWord) && none_of(column, is_amount);
}

struct SampledRow {
  Line line;
  std::vector<Field> fields;  // Up to the last that is not empty, and at most a few hundred.
  int64_t lead = 0;           // Empty fields before the first that is not.
  int64_t width = 0;          // Fields up to the last that is not empty.
  int64_t written = 0;        // All fields.
  int64_t numbers = 0;        // Among `fields`.
  int64_t words = 0;
  bool named = false;  // Whether it begins with a word.

  SampledRow(const Line& source, Separator separator) : line(source) {
    constexpr int64_t kMostFields = 256;
    FieldReader reader(line.text, separator);
    while (const std::optional<Field> field = reader.Next()) {
      if (++written <= kMostFields) fields.push_back(*field);
      if (field->text.empty()) continue;
      if (std::exchange(width, written) > 0) continue;
      lead = written - 1;
      named = IsWord(*field);
    }
    fields.resize(std::min(width, kMostFields));
    for (const Field& field : fields) {
      const FieldKind kind = Classify(field.text);
      numbers += kind == FieldKind::kNumber ? 1 : 0;
      words += kind == FieldKind::kWord ? 1 : 0;
    }
  }

  Fields From(int64_t column) const {
    return Fields(fields).subspan(std::min<size_t>(column, fields.size()));
  }
  Field At(int64_t column) const { return From(column).empty() ? Field{} : fields[column]; }
  bool has_digit() const { return line.text.find_first_of("0123456789") != std::string_view::npos; }
  bool Follows(const SampledRow& other) const { return line.number == other.line.number + 1; }
};

// Octave's own forms list only some elements, or more axes in one column. MATLAB shows few digits,
// below a factor that they all share.
void RefuseWhatIsNoTable(const Line& line) {
  const auto has = [&](std::string_view word) {
    return line.comment.find(word) != std::string_view::npos;
  };
  if (line.comment.starts_with("# ndims:") ||
      (line.comment.starts_with("# type: ") &&
       (has("sparse") || has("diagonal") || has("permutation") || has("range") ||
        has("complex")))) {
    Refuse("line ", line.number, ": ", Quote(line.comment),
           " marks one of Octave's own forms; save it with save -v7 F.mat");
  }
  const std::string_view text = TrimBlanks(line.text);
  if (text.ends_with(" *") && IsNumber(Trim(text, " *"), DecimalMark::kPoint)) {
    Refuse("line ", line.number, ": ", Quote(text),
           " is a factor that MATLAB only shows; save the matrix with writematrix");
  }
}

class LayoutFinder {
 public:
  explicit LayoutFinder(const TextOptions& options) : options_(options) {}

  TableLayout Find(std::string_view text) {
    TakeSample(text);
    FindHeaders();
    layout_.row_names = options_.row_names ? *options_.row_names : CountRowNames();
    layout_.columns = width() - layout_.indent();
    if (layout_.columns < 1 && layout_.row_names > 0) {
      Refuse("line ", first().line.number, " has no field after its row names; pass ",
             options_.Flag("row-names", "no"), " if it has none");
    }
    layout_.columns = std::max<int64_t>(layout_.columns, 1);
    if (layout_.margin > 0) Note("skipped ", layout_.margin, " empty column(s) at the left");
    if (layout_.row_names > 0) {
      Note("skipped ", layout_.row_names, " column(s) as row names, such as ",
           Quote(first().At(layout_.margin).text));
    }
    if (!options_.skip_lines) QuestionFirstRow();
    if (!options_.separator && layout_.separator == Separator::kComma) QuestionCommas();
    if (layout_.has_header) ExamineNamedColumns();

    layout_.body = text.substr(first().line.text.data() - text.data());
    layout_.first_line = first().line.number;
    layout_.double_spaced = rows_.end() == std::ranges::adjacent_find(rows_, [](auto& a, auto& b) {
                              return b.line.number != a.line.number + 2;
                            });
    return std::move(layout_);
  }

 private:
  const SampledRow& first() const { return rows_.front(); }

  // A column that has a name and no values is missing, not left over.
  int64_t width() const { return headers_.empty() ? first().width : headers_.back().width; }

  std::vector<Field> Column(int64_t column) const {
    std::vector<Field> fields;
    fields.reserve(rows_.size());
    for (const SampledRow& row : rows_) fields.push_back(row.At(column));
    return fields;
  }

  template <class Predicate>
  bool AnyField(int64_t from_column, Predicate predicate) const {
    return any_of(rows_, [&](auto& row) { return any_of(row.From(from_column), predicate); });
  }

  template <class... Parts>
  void Note(const Parts&... parts) {
    layout_.notes.push_back(Cat(parts...));
  }

  void TakeSample(std::string_view text) {
    constexpr size_t kMostLines = 128;
    constexpr size_t kMostSkipped = 8;
    std::vector<Line> skipped;
    std::vector<Line> lines;
    LineReader reader(text, 1, options_.has_comments());
    for (auto line = reader.Next(); line && lines.size() < kMostLines; line = reader.Next()) {
      const bool hollow = Trim(line->text, " \t,;\"").empty() && !IsLoneEmptyField(*line);
      if (line->number <= options_.skip_lines.value_or(0)) {
        if (!hollow) skipped.push_back(*line);
        if (skipped.size() > kMostSkipped) skipped.erase(skipped.begin());
        continue;
      }
      RefuseWhatIsNoTable(*line);
      if (!line->comment.empty()) Sight(layout_.first_comment, line->number);
      if (hollow && !Trim(line->text, " ").empty()) Sight(layout_.first_hollow, line->number);
      if (!hollow) lines.push_back(*line);
    }
    if (lines.empty()) Refuse("it has no numbers");
    layout_.separator = options_.separator ? *options_.separator : FindSeparator(lines, options_);
    for (const Line& line : skipped) above_.emplace_back(line, layout_.separator);
    for (const Line& line : lines) rows_.emplace_back(line, layout_.separator);
  }

  void SkipFirstRow() {
    above_.push_back(first());
    rows_.erase(rows_.begin());
    if (!rows_.empty()) return;
    Refuse("it has a header in line ", above_.back().line.number, ", and no rows",
           layout_.first_comment == 0
               ? ""
               : "; if its rows begin with # or %, pass " + options_.Flag("comments", "no"));
  }

  bool IsHeader(const SampledRow& row) const {
    return row.width >= first().width && row.width <= first().written;
  }

  // A line that could be a row with a mistake in it is neither a title nor a header. Nor is the
  // line right below a header.
  bool BeginsWithLabels(const SampledRow& typical) const {
    const SampledRow& row = first();
    if (row.numbers > 0) {
      if (row.width == typical.width || typical.named) return false;
      return row.words > row.numbers || (row.words == row.numbers && !rows_[1].Follows(row));
    }
    if (typical.numbers == 0) return row.words > 0 && (rows_.size() == 1 || !row.has_digit());
    const bool below_header = !above_.empty() && row.Follows(above_.back()) &&
                              above_.back().width >= typical.width &&
                              above_.back().width <= typical.written;
    const bool lacks_values = typical.named && row.lead <= typical.lead && row.named &&
                              row.words == 1 && row.written >= typical.width &&
                              rows_[1].numbers > 0 && rows_[1].Follows(row);
    return row.words > 0 && !lacks_values && !below_header;
  }

  // R quotes the names of columns, and never a value. pandas leaves the corner empty: ",0,1,2".
  bool BeginsWithNumericHeader() const {
    if (rows_.size() < 2 || (!above_.empty() && IsHeader(above_.back()))) return false;
    const auto is_name = [](const Field& field) {
      return field.quoted && field.text.find(',') == std::string_view::npos;
    };
    const auto has_bare_values = [](const SampledRow& row) {
      return row.width > 0 && none_of(row.From(row.width > 1 ? 1 : 0), &Field::quoted);
    };
    if (first().width > 0 && all_of(first().fields, is_name) &&
        all_of(std::span(rows_).subspan(1), has_bare_values)) {
      return true;
    }
    if (first().lead != layout_.margin + 1) return false;
    const std::vector<Field> column = Column(layout_.margin);
    const Fields names = Fields(column).subspan(1);
    const Fields labels = first().From(first().lead);
    return all_of(names, IsWord) || (Rises(names, 0) && (names.size() > 1 || Rises(labels, 0))) ||
           (labels.size() > 1 && Rises(labels, 0));
  }

  void FindHeaders() {
    const SampledRow typical = std::ranges::max(rows_, {}, [&](const SampledRow& row) {
      const auto is_like = [&](const SampledRow& other) {
        return row.numbers > 0 && other.numbers == row.numbers && other.named == row.named;
      };
      return std::tuple(std::ranges::count_if(rows_, is_like), row.numbers, !row.named);
    });
    layout_.typical_line = typical.line.number;
    while (!options_.skip_lines && BeginsWithLabels(typical)) SkipFirstRow();
    layout_.margin = std::ranges::min(rows_, {}, &SampledRow::lead).lead;
    if (!options_.skip_lines && BeginsWithNumericHeader()) SkipFirstRow();
    layout_.lines_above =
        options_.skip_lines.value_or(above_.empty() ? 0 : above_.back().line.number);
    for (const SampledRow& row : above_) {
      if (IsHeader(row)) headers_.push_back(row);
      if (options_.skip_lines || &above_.back() - &row >= 5) continue;
      Note("skipped line ", row.line.number, " as a ", IsHeader(row) ? "header" : "title", ": ",
           Escape(TrimBlanks(row.line.text)));
    }
    layout_.has_header = !headers_.empty();
    if (layout_.has_header) layout_.margin = std::min(layout_.margin, headers_.back().lead);
  }

  // R quotes row numbers, and nothing else. A lone row may begin with a mistyped number.
  bool HoldsNames(int64_t index) const {
    const std::vector<Field> column = Column(index);
    if (AreNames(column)) return rows_.size() > 1 || !above_.empty() || column.front().quoted;
    return all_of(column, &Field::quoted) && all_of(column, IsWhole) &&
           !AnyField(index + 1, std::mem_fn(&Field::quoted));
  }

  // Of the columns for which a short line right above the table has no name, or 0 if it is a title.
  int64_t CountLeftOutOfHeader(int64_t known_names) const {
    if (above_.empty() || layout_.has_header || !first().Follows(above_.back())) return 0;
    const SampledRow& labels = above_.back();
    const std::string_view text = TrimBlanks(labels.line.text);
    const int64_t left_out = first().width - labels.width;
    const bool lists_names = labels.width - labels.lead > 1;
    const bool may_be_header = left_out == known_names + 1
                                   ? lists_names || known_names == 0
                                   : lists_names && layout_.separator != Separator::kSpaces;
    const bool titles = text.find(", ") != std::string_view::npos || text.ends_with('=') ||
                        text.ends_with(':') || labels.written == first().written;
    return may_be_header && !titles && all_of(Column(layout_.margin + known_names), IsWhole)
               ? left_out
               : 0;
  }

  int64_t CountRowNames() {
    const int64_t most = width() - layout_.margin - 1;
    int64_t unnamed = 0;
    bool all_agree = true;  // A row of units may have an empty corner, below a header that has not.
    for (const SampledRow& header : headers_) {
      unnamed = std::max(unnamed, header.lead - layout_.margin);
      all_agree = all_agree && header.lead > layout_.margin;
    }
    int64_t count = 0;
    while (count < std::min(std::max<int64_t>(unnamed, 1), most) &&
           HoldsNames(layout_.margin + count)) {
      ++count;
    }
    if (count >= most) return count;
    if (unnamed == 1 && all_agree && !all_of(Column(layout_.margin), IsFraction)) count = 1;
    unnamed = std::min(std::max(unnamed, CountLeftOutOfHeader(count)), most);
    if (unnamed > count) RefuseColumns(count, unnamed, "has no name in the header");
    if (count < most) QuestionColumn(count);
    return count;
  }

  [[noreturn]] void RefuseColumns(int64_t sure, int64_t possible, std::string_view cause) const {
    std::string otherwise;
    if (!layout_.has_header && IsNumeric({TrimBlanks(first().line.text)})) {  // "1,5" or "1 234".
      otherwise = Cat(", or ", options_.Flag("separator", "tab"), " if each line is one number");
    } else if (!layout_.has_header && layout_.separator == Separator::kComma && possible > 1) {
      otherwise = "; if it has decimal commas, save it with semicolons between the numbers";
    }
    Refuse("column ", layout_.margin + possible, " ", cause, ", and could be row names or data; ",
           "pass ", options_.RowNamesFlag(possible), " to skip it, or ",
           options_.RowNamesFlag(sure), " to keep it", otherwise);
  }

  // The first column after `names` of row names. A table of nothing but numbers is all data.
  void QuestionColumn(int64_t names) {
    const int64_t index = layout_.margin + names;
    const std::vector<Field> column = Column(index);
    if (!all_of(column, IsWhole)) return;
    for (const SampledRow& header : headers_) {
      const std::string_view name = header.At(index).text;
      if (IsNameOfIndex(name)) RefuseColumns(names, names + 1, Cat("is called ", Quote(name)));
    }
    if (names > 0) return;
    if (layout_.has_header && column.size() > 1 && all_of(column, IsYear)) {
      RefuseColumns(0, 1, "has years");
    }
    if (!CountsUp(column)) return;
    if (layout_.has_header && AnyField(index + 1, IsFraction)) {
      RefuseColumns(0, 1, "counts the rows");
    }
    Note("took the first column for data; if it numbers the rows, pass ", options_.RowNamesFlag(1));
  }

  bool OnlyFractionsFollow() const {
    return all_of(std::span(rows_).subspan(1), [&](const SampledRow& row) {
      return all_of(row.From(layout_.indent()), IsFraction);
    });
  }

  // Whether the first row's numbers may name the columns by year, above the row `next`.
  bool MayBeYears(Fields labels, Fields next) const {
    const bool repeats = std::ranges::adjacent_find(labels, {}, &Field::text) != labels.end();
    if (repeats || !all_of(labels, IsYear)) return false;
    const bool named = layout_.row_names > 0;
    if (named && !layout_.has_header && labels.size() > 1) return true;
    return !all_of(next, IsYear) && (labels.size() > 1 || named || OnlyFractionsFollow());
  }

  // pandas names columns 0, 1, 2, and people name them by years, months or wavelengths.
  void QuestionFirstRow() {
    const int64_t line = first().line.number;
    const auto refuse = [&](std::string_view cause) {
      Refuse("line ", line, " ", cause, ", and could be a header or data; pass ",
             options_.Flag("skip-lines", line), " to skip it, or ",
             options_.Flag("skip-lines", line - 1), " to keep it");
    };
    const bool named = layout_.row_names > 0;
    if (named && first().lead > layout_.margin && rows_.back().lead == layout_.margin) {
      refuse("has no row name");
    }
    const Fields labels = first().From(layout_.indent());
    if (labels.empty() || rows_.size() < 2 || !all_of(labels, IsWhole)) return;
    const Fields next = rows_[1].From(layout_.indent());
    if (MayBeYears(labels, next)) refuse("has years");
    if (layout_.has_header && first().Follows(headers_.back())) return;
    const bool from_zero = Rises(labels, 0);
    const bool lacks_header = named && !layout_.has_header;  // As a table with names seldom does.
    const bool typed = layout_.separator == Separator::kSpaces;  // pandas writes commas or tabs.
    const auto signs =
        std::ranges::count(std::array{from_zero, labels.size() > 2, rows_.size() > 2}, true);
    const bool unlike_below = lacks_header ? Regularity(labels) > Regularity(next)
                                           : Rises(labels) && signs > 1 && OnlyFractionsFollow();
    if (unlike_below && labels.size() > 1) {
      refuse("has whole numbers that rise, unlike the rows below");
    }
    // In a table of distances or of sums, the first column counts as well.
    const bool counts = from_zero && !typed && labels.size() > 2 &&
                        !CountsUp(Column(layout_.margin)) &&
                        (any_of(next, IsFraction) || (!Rises(next) && labels.size() > 4));
    if (counts || (from_zero && lacks_header && labels.size() == 1)) refuse("counts the columns");
    if (lacks_header || (from_zero && (!typed || labels.size() != 2))) {
      Note("took line ", line, " for data; if it names the columns, pass ",
           options_.Flag("skip-lines", line));
    }
  }

  // Between whole numbers, a comma may lie inside one number instead.
  void QuestionCommas() const {
    const int64_t indent = layout_.indent();
    const auto rules_it_out = [](const Field& field) { return !IsWhole(field) || field.quoted; };
    if (first().width - indent < 2 || AnyField(indent, rules_it_out) ||
        first().line.text.find(", ") != std::string_view::npos) {
      return;
    }
    const auto refuse = [&](std::string_view cause) {
      Refuse(cause, ", so its commas may lie inside numbers; pass ",
             options_.Flag("separator", "comma"), " if they part numbers",
             first().width == 2 ? Cat(", or ", options_.Flag("decimal", "comma"), " for one column")
                                : "; if not, save it with semicolons between the numbers");
    };
    const std::vector<Field> column = Column(layout_.margin);
    const auto padded = [](const Field& one) { return one.text.size() > 1 && one.text[0] == '0'; };
    if (AnyField(indent + 1, padded) && none_of(column, padded)) {
      refuse("it has whole numbers with a 0 before them");
    }
    if (first().width != 2) return;
    if (any_of(column, [](const Field& one) { return one.text == "-0"; })) refuse("it has -0");
    if (options_.by_extension == Separator::kTab) refuse("it has no tabs");
  }

  // Takes columns of words off the right, and finds one of totals.
  void ExamineNamedColumns() {
    for (; layout_.columns > 1 && rows_.size() > 1; --layout_.columns, ++layout_.remarks) {
      const int64_t last = layout_.indent() + layout_.columns - 1;
      const std::vector<Field> column = Column(last);
      const auto is_remark = [](const Field& one) { return one.text.empty() || IsWord(one); };
      if (!AreNames(column) || !all_of(column, is_remark)) break;
      Note("skipped the column ", Quote(headers_.back().At(last).text),
           ", which has words and no numbers");
    }
    for (const SampledRow& header : headers_) {
      FieldReader names(header.line.text, layout_.separator);
      for (int64_t i = -layout_.indent(); i < layout_.columns && !layout_.total_column; ++i) {
        const std::string_view name = names.Next().value_or(Field{}).text;
        if (i < 0 || layout_.columns == 1 || !IsNameOfTotal(name, i + 1 == layout_.columns))
          continue;
        layout_.total_column = {i, Cat("the column ", Quote(name), " may hold totals")};
      }
    }
  }

  const TextOptions& options_;
  TableLayout layout_;
  std::vector<SampledRow> above_;    // Titles and headers.
  std::vector<SampledRow> headers_;  // Those of them that have a field for each column.
  std::vector<SampledRow> rows_;     // Never empty.
};

}  // namespace

TableLayout FindLayout(std::string_view text, const TextOptions& options) {
  return LayoutFinder(options).Find(text);
}

}  // namespace gemm
