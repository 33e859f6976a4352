#include "client/formats/text_numbers.h"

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

Marks FindMarks(const TableLayout& layout) {
  Marks marks;
  // Where there can be no decimal comma, nor a sign of a country that has one, it is the point.
  const char sign_of_commas = layout.separator == Separator::kComma ? '"' : ',';
  std::string_view text = layout.body;
  if (layout.separator != Separator::kSemicolon &&
      text.find(sign_of_commas) == std::string_view::npos) {
    if (layout.separator != Separator::kTab) return marks;
    constexpr size_t kBytesForANote = 1 << 16;
    std::string_view rest = text;
    text = TakeLines(rest, kBytesForANote);
  }
  LineReader lines(text, layout.first_line);
  for (auto line = lines.Next(); line && !marks.sure; line = lines.Next()) {
    FieldReader fields(line->text, layout.separator);
    int64_t index = 0;
    for (auto field = fields.Next(); field && !marks.sure; field = fields.Next()) {
      if (index++ >= layout.indent()) marks.Add({field->text, line->number});
    }
  }
  return marks;
}

}  // namespace

TableNumbers::TableNumbers(const TableLayout& layout, const TextOptions& options,
                           std::vector<std::string>& notes)
    : options_(options), mark_(options.decimal.value_or(DecimalMark::kPoint)) {
  if (options.decimal) return;
  const Marks marks = FindMarks(layout);
  if (marks.sure) {
    evidence_ = marks.sure->Describe();
    if (IsNumber(marks.sure->text, DecimalMark::kPoint)) return;
    mark_ = DecimalMark::kComma;
    notes.push_back(Cat("read decimal commas, as in ", evidence_));
  } else if (marks.unsure_comma) {
    Refuse("the comma of ", marks.unsure_comma->Describe(),
           " could be a decimal mark or part thousands; pass ", options.Flag("decimal", "comma"),
           " for the first, or ", options.Flag("decimal", "point"));
  } else if (marks.unsure_point) {
    // A program that writes three decimals writes them for every number. Spreadsheets of all
    // countries write tabs.
    const bool semicolons = layout.separator == Separator::kSemicolon;
    if (!semicolons && (!marks.unmarked || layout.separator != Separator::kTab)) return;
    if (semicolons && marks.unmarked) {
      Refuse("the point of ", marks.unsure_point->Describe(),
             " could be a decimal mark or part thousands; pass ", options.Flag("decimal", "point"),
             " for the first, or ", options.Flag("decimal", "comma"));
    }
    notes.push_back(Cat("took the point of ", marks.unsure_point->Describe(),
                        " for a decimal mark; if it parts thousands, pass ",
                        options.Flag("decimal", "comma")));
  }
}

void TableNumbers::ParseRespelled(std::string_view text, ElementType type, std::byte* out) const {
  if (text.empty()) Refuse("it is empty; write nan or 0 for a missing value");
  if (!options_.decimal && HasTwoReadings(text) &&
      text.find(static_cast<char>(mark_)) == std::string_view::npos) {
    Refuse(Quote(text), " has another mark than ", evidence_, "; if it parts thousands, pass ",
           options_.Flag("decimal", MarkName()));
  }
  if (const std::optional<std::string> plain = Respell(text, mark_)) {
    if (ParsePlainElement(*plain, type, out)) return;
    if (IsNumber(*plain)) {
      ParseElement(*plain, type, out);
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
