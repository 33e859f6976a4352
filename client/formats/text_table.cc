#include "client/formats/text_table.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "client/formats/number.h"
#include "common/text.h"
#include "common/view_check.h"

namespace gemm {
namespace {

constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

using Fields = std::vector<std::string_view>;

struct Dialect {
  std::string_view row_name;
  std::string_view row_ends;
  char separator;        // If a row has it, it parts the fields;
  bool blanks_separate;  // and blanks may part them too.
};

std::string_view TrimBlanks(std::string_view text) { return Trim(text, kBlanks); }

// Takes the text up to the first of `ends` off the front of `rest`, and that character with it.
std::string_view TakeUntil(std::string_view& rest, std::string_view ends) {
  const auto length = static_cast<size_t>(std::ranges::find_first_of(rest, ends) - rest.begin());
  const std::string_view taken = rest.substr(0, length);
  rest.remove_prefix(rest.substr(length, 2) == "\r\n" ? length + 2
                                                      : std::min(length + 1, rest.size()));
  return taken;
}

void SplitRow(std::string_view row, const Dialect& dialect, Fields& fields) {
  fields.clear();
  while (!row.empty()) {
    std::string_view field = TrimBlanks(TakeUntil(row, {&dialect.separator, 1}));
    if (field.size() >= 2 && field.starts_with('"') && field.ends_with('"')) {
      field = TrimBlanks(field.substr(1, field.size() - 2));
    }
    do {
      fields.push_back(dialect.blanks_separate ? TakeUntil(field, kBlanks)
                                               : std::exchange(field, {}));
      field = TrimBlanks(field);
    } while (!field.empty());
  }
}

bool IsBlank(std::string_view row, const Dialect& dialect) {
  return row.find_first_not_of(dialect.blanks_separate ? kBlanks : " ") == std::string_view::npos;
}

// Returns whether there were any.
bool DropTrailingEmptyFields(Fields& fields) {
  const size_t written = fields.size();
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields.size() < written;
}

// As a spreadsheet writes it, in any language: #N/A, #NV, #DIV/0!, #NAME? and the like.
bool IsFailedFormula(std::string_view word) {
  if (word.size() < 3 || std::ranges::any_of(word, [](char c) { return c >= 'a' && c <= 'z'; })) {
    return false;
  }
  return word.ends_with('!') || word.ends_with('?') || (word.starts_with("#N") && word.size() <= 4);
}

bool IsComment(std::string_view row, const Dialect& dialect) {
  row = TrimBlanks(row);
  return row.starts_with('#') &&
         !IsFailedFormula(TakeUntil(row, std::string{dialect.separator, ' ', '\t'}));
}

// For each kind of thing that was left out and might have been meant as data, its first row.
using Skipped = std::map<std::string_view, int64_t>;

// Calls visit(number, fields) for each row that has any. Spreadsheets leave empty fields around a
// table, but inside one they stand for missing values.
template <class Visit>
Skipped ForEachRow(std::string_view text, const Dialect& dialect, Visit visit) {
  Skipped skipped;
  Fields fields;
  bool inside = false;
  int64_t hollow = 0;
  int64_t gap = 0;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view row = TakeUntil(text, dialect.row_ends);
    if (IsBlank(row, dialect)) {
      if (inside && gap == 0) gap = number;
      continue;
    }
    if (IsComment(row, dialect)) {
      if (inside) skipped.emplace("comments below the first row", number);
      continue;
    }
    SplitRow(row, dialect, fields);
    const bool dropped = DropTrailingEmptyFields(fields);
    if (fields.empty()) {
      skipped.emplace("rows of empty fields", number);
      if (inside) hollow = number;
      continue;
    }
    if (hollow != 0) Refuse(dialect.row_name, " ", hollow, " has only empty fields");
    if (gap != 0) skipped.emplace("blank lines between rows", gap);
    if (dropped) skipped.emplace("empty fields after the last column", number);
    inside = true;
    visit(number, fields);
  }
  return skipped;
}

void ParseRow(const Fields& fields, ElementType type, std::byte* out, std::string_view row_name,
              int64_t number) {
  for (size_t i = 0; i < fields.size(); ++i) {
    try {
      if (fields[i].empty()) Refuse("it is empty");
      ParseElement(fields[i], type, out + (i * SizeOf(type)));
    } catch (const Error& error) {
      const bool parted = fields[i].find_first_of(",; \t") != std::string_view::npos;
      Refuse(row_name, " ", number, ", field ", i + 1, ": ", error.what(),
             parted ? "; commas part the numbers in .csv, tabs in .tsv and spaces in .txt, and the "
                      "decimal mark is a point"
                    : "");
    }
  }
}

// Two passes, so that memory is taken once, and only for rows that are all there.
Loaded Read(std::string_view text, const Dialect& dialect, std::optional<ElementType> type) {
  ViewSpec spec{.type = type.value_or(ElementType::kF64)};
  Fields first;
  int64_t first_number = 0;
  ForEachRow(text, dialect, [&](int64_t number, const Fields& fields) {
    if (!type && std::ranges::any_of(fields, LooksComplex)) spec.type = ElementType::kC128;
    if (spec.rows++ == 0) {
      first = fields;
      first_number = number;
    }
    if (fields.size() == first.size()) return;
    // A title or a stray word in either row says more than their lengths do.
    std::vector<std::byte> unused(std::max(first.size(), fields.size()) * SizeOf(spec.type));
    ParseRow(first, spec.type, unused.data(), dialect.row_name, first_number);
    ParseRow(fields, spec.type, unused.data(), dialect.row_name, number);
    Refuse(dialect.row_name, " ", number, " has ", fields.size(), " numbers, but ",
           dialect.row_name, " ", first_number, " has ", first.size());
  });
  spec.cols = std::ssize(first);

  Matrix matrix(spec);
  std::byte* out = matrix.view().bytes().data();
  const Skipped skipped = ForEachRow(text, dialect, [&](int64_t number, const Fields& fields) {
    ParseRow(fields, spec.type, out, dialect.row_name, number);
    out += spec.cols * SizeOf(spec.type);
  });
  Loaded loaded = Loaded::Own(std::move(matrix));
  for (const auto& [what, number] : skipped) {
    loaded.notes.push_back(Cat("skipped ", what, ", first at ", dialect.row_name, " ", number));
  }
  return loaded;
}

}  // namespace

Loaded ReadTable(std::string_view text, Separator separator, std::optional<ElementType> type) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (text.substr(0, 64).find('\0') != std::string_view::npos) {
    Refuse("it is not UTF-8 or ASCII text; save it as one of those");
  }
  const bool spaces = separator == Separator::kSpaces;
  const Dialect dialect{"line", "\r\n", spaces ? '\t' : static_cast<char>(separator), spaces};
  Loaded loaded = Read(text, dialect, type);
  if (loaded.view.spec().rows == 0) Refuse("it has no numbers");
  return loaded;
}

Loaded ReadLiteral(std::string_view text, std::optional<ElementType> type) {
  text = TrimBlanks(text);
  if (!text.starts_with('[') || text.find_first_of("[]", 1) != text.size() - 1 ||
      !text.ends_with(']')) {
    Refuse("a literal is written as \"[1 2; 3 4]\"");
  }
  Loaded loaded = Read(text.substr(1, text.size() - 2), {"row", ";\n", ',', true}, type);
  loaded.notes.clear();  // A semicolon at the end of a line leaves a blank row, as it was meant to.
  return loaded;
}

void WriteTable(const View& view, Separator separator, Sink& sink) {
  constexpr size_t kBlockBytes = 1 << 16;
  const Strided strided = CheckView("the matrix", view.spec(), std::ssize(view.bytes()));
  const Shape& shape = strided.shape;
  std::string text;
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const Shape at{i / shape.cols / shape.rows, i / shape.cols % shape.rows, i % shape.cols};
    if (i > 0 && at.rows == 0 && at.cols == 0) text += '\n';
    text += FormatElement(strided.type, &view.bytes()[strided.Index(at) * SizeOf(strided.type)]);
    text += at.cols + 1 == shape.cols ? '\n' : static_cast<char>(separator);
    if (text.size() >= kBlockBytes) sink.Write(std::exchange(text, {}));
  }
  sink.Write(text);
}

}  // namespace gemm
