#include "client/formats/text/text_numbers.h"

namespace gemm {
namespace {

struct Sighting {
  std::string_view text;
  int64_t line = 0;

  std::string Describe() const { return Cat(Quote(text), " in line ", line); }
};

struct Marks {
  std::optional<Sighting> sure;  // The first number that has one reading, and a mark.
  std::optional<Sighting> unsure_comma;
  std::optional<Sighting> unsure_point;
  bool unmarked = false;

  void Add(const Sighting& field) {
    if (field.text.find_first_of(".,") == std::string_view::npos) {
      unmarked = unmarked || IsNumber(field.text);
    } else if (HasTwoReadings(field.text)) {
      auto& unsure = field.text.find(',') != std::string_view::npos ? unsure_comma : unsure_point;
      if (!unsure) unsure = field;
    } else if (Classify(field.text) == FieldKind::kNumber) {
      sure = field;
    }
  }
};

Marks FindMarks(const TableLayout& layout, const TextOptions& options) {
  Marks marks;
  // Where there can be no decimal comma, it is the point. But spreadsheets of all countries write
  // tabs and semicolons, so there a point may part thousands.
  std::string_view text = layout.body;
  if (text.find(layout.separator == Separator::kComma ? '"' : ',') == std::string_view::npos) {
    if (layout.separator != Separator::kTab && layout.separator != Separator::kSemicolon)
      return marks;
    constexpr size_t kEnoughBytes = 1 << 16;
    const size_t point = text.find('.');
    if (point == std::string_view::npos) return marks;
    text = TakeLines(text, point + kEnoughBytes);
  }
  LineReader lines(text, layout.first_line, options.has_comments());
  for (auto line = lines.Next(); line && !marks.sure; line = lines.Next()) {
    FieldReader fields(line->text, layout.separator);
    int64_t index = 0;
    for (auto field = fields.Next(); field && !marks.sure; field = fields.Next()) {
      const int64_t column = index++ - layout.indent();
      if (column >= 0 && column < layout.columns) marks.Add({field->text, line->number});
    }
  }
  return marks;
}

}  // namespace

TableNumbers::TableNumbers(const TableLayout& layout, const TextOptions& options,
                           std::vector<std::string>& notes)
    : options_(options),
      separator_(layout.separator),
      mark_(options.decimal.value_or(DecimalMark::kPoint)) {
  if (options.decimal) return;
  const Marks marks = FindMarks(layout, options);
  if (marks.sure) {
    evidence_ = marks.sure->Describe();
    if (IsNumber(marks.sure->text, DecimalMark::kPoint)) return;
    mark_ = DecimalMark::kComma;
    notes.push_back(Cat("read decimal commas, as in ", evidence_));
  } else if (marks.unsure_comma) {
    Refuse("the comma of ", marks.unsure_comma->Describe(),
           " could be a decimal mark or part thousands; pass ", options.Flag("decimal", "comma"),
           " for the first, or ", options.Flag("decimal", "point"));
  } else if (marks.unsure_point && (separator_ == Separator::kSemicolon ||
                                    (separator_ == Separator::kTab && marks.unmarked))) {
    // Between tabs, a point in every number comes from a program that writes three decimals. So,
    // most likely, does a table of nothing but numbers.
    const std::string point = "the point of " + marks.unsure_point->Describe();
    if (separator_ == Separator::kSemicolon || layout.has_header || layout.row_names > 0) {
      Refuse(point, " could be a decimal mark or part thousands; pass ",
             options.Flag("decimal", "point"), " for the first, or ",
             options.Flag("decimal", "comma"));
    }
    notes.push_back(Cat("took ", point, " for a decimal mark; if it parts thousands, pass ",
                        options.Flag("decimal", "comma")));
  }
}

// Spaces are often typed beside tabs, and "1 234,5" may have a decimal comma.
void TableNumbers::QuestionSpaces(std::string_view text) const {
  if (options_.separator || separator_ == Separator::kSemicolon) return;
  Refuse(Quote(text), " could be one number or several; pass ",
         options_.Flag("separator", separator_ == Separator::kComma ? "comma" : "tab"),
         " for one, or ", options_.Flag("separator", "space"), " for several");
}

void TableNumbers::ParseRespelled(std::string_view text, ElementType type, std::byte* out) const {
  if (text.empty()) Refuse("it is empty; write nan or 0 for a missing value");
  if (!options_.decimal && HasTwoReadings(text) &&
      text.find(static_cast<char>(mark_)) == std::string_view::npos) {
    Refuse(Quote(text), " has another mark than ", evidence_, "; if it parts thousands, pass ",
           options_.Flag("decimal", MarkName()));
  }
  if (const std::optional<std::string> plain = Respell(text, mark_)) {
    const bool is_plain = ParsePlainElement(*plain, type, out);
    if (is_plain || IsNumber(*plain)) {
      if (!is_plain) ParseElement(*plain, type, out);
      if (!options_.type) CheckWholeIsExact(*plain);
      if (text.find(' ') != std::string_view::npos && !LooksComplex(text)) QuestionSpaces(text);
      return;
    }
  }
  if (IsMissingValue(text))
    Refuse(Quote(text), " is not a number; write nan or 0 for a missing value");
  if (Classify(text) != FieldKind::kNumber) Refuse(Quote(text), " is not a number");
  Refuse(Quote(text), " is not a number where the decimal mark is a ", MarkName(),
         evidence_.empty() ? "" : ", as in " + evidence_);
}

}  // namespace gemm
