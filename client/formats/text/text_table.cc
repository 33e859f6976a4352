#include "client/formats/text/text_table.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "client/formats/text/text_layout.h"
#include "client/formats/text/text_numbers.h"
#include "common/os/parallel.h"

namespace gemm {
namespace {

constexpr size_t kChunkBytes = 1 << 20;

enum Skipped : size_t { kComment, kHollowRow, kBlankLine, kTrailingFields };
constexpr auto kSkippedNames =
    std::to_array<std::string_view>({"comments", "rows of empty fields", "blank lines between rows",
                                     "empty fields after the last column"});

// For each kind its first line, or 0.
using FirstLines = std::array<int64_t, kSkippedNames.size()>;

// The first of a row's names that calls it a total. The last row may also do so by having none.
std::optional<std::string_view> NameAsTotal(const Line& line, const TableLayout& layout,
                                            bool last) {
  if (layout.row_names == 0) return std::nullopt;
  FieldReader fields(line.text, layout.separator);
  bool nameless = last;
  for (int64_t i = 0; i < layout.indent(); ++i) {
    const std::string_view name = fields.Next().value_or(Field{}).text;
    if (IsNameOfTotal(name, last)) return name;
    nameless = nameless && name.empty();
  }
  return nameless ? std::optional("") : std::nullopt;
}

struct RowOutline {
  int64_t width = 0;  // Fields up to the last that is not empty.
  int64_t written = 0;
  bool complex = false;

  RowOutline(const Line& line, const TableLayout& layout) {
    if (IsPlain(line.text, layout.separator)) {
      width = written = std::ranges::count(line.text, static_cast<char>(layout.separator)) + 1;
      return;
    }
    FieldReader fields(line.text, layout.separator);
    while (const std::optional<Field> field = fields.Next()) {
      ++written;
      if (field->text.empty()) continue;
      width = written;
      const int64_t column = written - layout.indent();
      complex = complex || (column > 0 && column <= layout.columns && LooksComplex(field->text));
    }
  }

  // Whether counting its separators tells all, which is several times as quick.
  static bool IsPlain(std::string_view text, Separator separator) {
    const auto lacks = [&](char c) { return text.find(c) == std::string_view::npos; };
    return separator != Separator::kSpaces && !text.empty() && text.back() >= '0' &&
           text.back() <= '9' && lacks('"') && lacks('i') && lacks('j');
  }
};

// Whole lines, which one thread reads. Survey counts them from 1.
struct Chunk {
  std::string_view text;
  int64_t lines = 0;
  int64_t rows = 0;
  Line last_row{};
  bool complex = false;
  FirstLines skipped{};
  std::optional<std::pair<int64_t, Line>> end{};  // The first gap or total, and the rows before it.
  std::optional<Line> misfit{};  // The first row of another width. The survey ends there.

  int64_t first_line = 0;  // In the file.
  int64_t first_row = 0;
  std::optional<Error> error{};

  void SightGap(const Line& line, bool blank, const TableLayout& layout) {
    Sight(skipped[blank ? kBlankLine : kHollowRow], line.number);
    // A single row is no table, but in a single column a blank line may be a missing value.
    const bool after_first = rows == 1 && text.data() == layout.body.data();
    const bool harmless = layout.double_spaced || (after_first && layout.columns > 1);
    if (!end && !(blank && harmless)) end = {rows, line};
  }

  void Survey(const TableLayout& layout, const TextOptions& options) {
    LineReader reader(text, 1, options.has_comments());
    for (auto line = reader.Next(); line && !misfit; line = reader.Next()) {
      const RowOutline row(*line, layout);
      if (!line->comment.empty()) Sight(skipped[kComment], line->number);
      if (row.width == 0 && !IsLoneEmptyField(*line)) {
        if (line->comment.empty()) SightGap(*line, row.written <= 1, layout);
        continue;
      }
      if (!end && NameAsTotal(*line, layout, false)) end = {rows, *line};
      const int64_t least = layout.indent() + layout.columns;
      if (row.width < least || row.width > least + layout.remarks) misfit = line;
      if (row.written > std::max(row.width, least + layout.remarks))
        Sight(skipped[kTrailingFields], line->number);
      complex = complex || row.complex;
      last_row = *line;
      ++rows;
    }
    lines = reader.number() - 1;
  }
};

// Two passes, so that memory is taken once, and only for rows that are all there.
class TableReader {
 public:
  TableReader(std::string_view text, const TextOptions& options)
      : text_(text),
        options_(options),
        layout_(FindLayout(text, options)),
        notes_(layout_.notes),
        numbers_(layout_, options, notes_) {}

  Loaded Read() {
    for (std::string_view rest = layout_.body; !rest.empty();) {
      chunks_.push_back({TakeLines(rest, kChunkBytes)});
    }
    ForEachChunk([&](Chunk& chunk) { chunk.Survey(layout_, options_); });
    const bool complex = std::ranges::any_of(chunks_, &Chunk::complex);
    type_ = options_.type.value_or(complex ? ElementType::kC128 : ElementType::kF64);

    Matrix matrix({.type = type_, .rows = PlaceChunks(), .cols = layout_.columns});
    const int64_t row_bytes = layout_.columns * SizeOf(type_);
    ForEachChunk([&](Chunk& chunk) {
      std::byte* out = matrix.view().bytes().data() + (chunk.first_row * row_bytes);
      LineReader lines(chunk.text, chunk.first_line, options_.has_comments());
      // The count keeps it inside the matrix, even if the file changes meanwhile.
      for (int64_t row = 0; row < chunk.rows;) {
        const Line line = lines.Next().value();
        if (IsRow(line)) ParseRow(line, layout_.columns, out + (row++ * row_bytes), SizeOf(type_));
      }
    });
    if (layout_.row_names > 0 && !options_.comments) QuestionComments();
    QuestionEnds(matrix.rows());
    Loaded loaded = Loaded::Own(std::move(matrix));
    loaded.notes = std::move(notes_);
    return loaded;
  }

 private:
  // Throws the first failure in the file's order.
  template <class Body>
  void ForEachChunk(Body body) {
    InParallel(std::ssize(chunks_), 1, [&](int64_t index, int64_t /*count*/) {
      try {
        body(chunks_[index]);
      } catch (const std::exception&) {
        chunks_[index].error = CurrentError();
      }
    });
    for (const Chunk& chunk : chunks_) {
      if (chunk.error) throw Error(*chunk.error);
    }
  }

  // Returns the number of rows, and notes what was skipped.
  int64_t PlaceChunks() {
    FirstLines skipped{layout_.first_comment, layout_.first_hollow};
    int64_t line = layout_.first_line;
    int64_t rows = 0;
    Line last_row;
    for (Chunk& chunk : chunks_) {
      chunk.first_line = std::exchange(line, line + chunk.lines);
      chunk.first_row = std::exchange(rows, rows + chunk.rows);
      const int64_t before = chunk.first_line - 1;
      if (chunk.misfit) RefuseMisfit({before + chunk.misfit->number, chunk.misfit->text, {}});
      if (chunk.rows > 0) last_row = {before + chunk.last_row.number, chunk.last_row.text, {}};
      if (chunk.end) {
        const auto& [index, place] = *chunk.end;
        SightEnd(chunk.first_row + index, {before + place.number, place.text, {}});
      }
      for (size_t kind = 0; kind < skipped.size(); ++kind) {
        if (chunk.skipped[kind] != 0) Sight(skipped[kind], before + chunk.skipped[kind]);
      }
    }
    if (rows == 0) Refuse("it has no numbers");
    // A single row below a blank line is no table, but where there are labels it may hold totals.
    const bool plain = !layout_.has_header && layout_.row_names == 0;
    const int64_t tail = plain && layout_.columns > 1 && skipped[kHollowRow] == 0 ? 1 : 0;
    if (end_of_rows_ && (end_of_rows_->index + tail >= rows || rows == 1)) end_of_rows_.reset();
    if (skipped[kBlankLine] > last_row.number) skipped[kBlankLine] = 0;
    if (rows > 1 && NameAsTotal(last_row, layout_, true)) SightEnd(rows - 1, last_row);
    has_comments_ = skipped[kComment] != 0;
    for (size_t kind = 0; kind < skipped.size(); ++kind) {
      if (skipped[kind] == 0) continue;
      notes_.push_back(Cat("skipped ", kSkippedNames[kind], ", first at line ", skipped[kind]));
    }
    return rows;
  }

  void SightEnd(int64_t index, const Line& line) {
    if (end_of_rows_) return;
    std::string cause = " is empty, so totals or another table may follow it";
    if (IsRow(line)) {
      const std::string_view name = NameAsTotal(line, layout_, true).value_or("");
      cause =
          Cat(name.empty() ? " has no name" : " is called " + Quote(name), ", and may hold totals");
    }
    end_of_rows_ = {index, Cat("line ", line.number, cause)};
  }

  // One message for both axes, since one slice must settle both.
  void QuestionEnds(int64_t rows) const {
    const std::array ends = {end_of_rows_, layout_.total_column};
    const std::array counts = {rows, layout_.columns};
    std::array without = options_.slice;
    std::array whole = options_.slice;
    std::string causes;
    for (size_t axis = 0; axis < ends.size(); ++axis) {
      if (!ends[axis] || !options_.slice[axis].ends_with(':')) continue;
      const int64_t index = ends[axis]->index;
      const int64_t count = counts[axis];
      causes += Cat(causes.empty() ? "" : ", and ", ends[axis]->cause);
      const std::string_view start = Trim(options_.slice[axis], " :");
      const int64_t given = start.empty() ? 0 : ParseInteger(start);
      const int64_t first = std::max<int64_t>(given < 0 ? given + count : given, 0);
      whole[axis] = Cat(start, ":", count);
      if (first < index) {
        without[axis] = Cat(start, ":", index + 1 == count ? -1 : index);
      } else {
        without[axis] = first == index ? Cat(index + 1, ":", count) : whole[axis];
      }
    }
    if (causes.empty()) return;
    const auto spell = [](const auto& slice) {
      return Cat("[", slice[0], slice[1] == ":" ? "" : "," + slice[1], "]");
    };
    Refuse(causes, "; put the slice ", spell(without), " after ", options_.slice_follows, " to ",
           without == whole ? "say where the table ends"
                            : Cat("cut the table there, or ", spell(whole), " to keep all of it"));
  }

  // A row's name may begin as a comment does: "% growth", "# of units".
  void QuestionComments() const {
    LineReader lines(has_comments_ ? text_ : "");
    while (const std::optional<Line> line = lines.Next()) {
      if (!TrimBlanks(line->text).empty() || line->number <= layout_.lines_above) continue;
      const Line row{line->number, line->comment, {}};
      const RowOutline outline(row, layout_);
      const int64_t least = layout_.indent() + layout_.columns;
      // Between spaces, a name of several words takes several fields.
      const int64_t extra = std::max<int64_t>(outline.width - least - layout_.remarks, 0);
      if (outline.written < least || (extra > 0 && layout_.separator != Separator::kSpaces))
        continue;
      const int64_t values = CountValues(row, layout_.indent() + extra);
      if (values < (extra > 0 ? layout_.columns : 1)) continue;
      Refuse("line ", line->number, " begins as a comment does, but looks like a row; ",
             extra > 0 ? "put its name in quotes" : "pass " + options_.Flag("comments", "no"),
             " to keep it, or pass ", options_.Flag("comments", "yes"), " to skip it");
    }
  }

  // Of the fields from `first` on: those that are numbers, or stand in the place of one.
  int64_t CountValues(const Line& line, int64_t first) const {
    FieldReader fields(line.text, layout_.separator);
    int64_t count = 0;
    while (const std::optional<Field> field = fields.Next()) {
      const FieldKind kind = Classify(field->text);
      if (--first < 0 && (kind == FieldKind::kNumber || kind == FieldKind::kGarbled)) ++count;
    }
    return count;
  }

  bool IsRow(const Line& line) const {
    if (!line.text.empty() && line.text.back() >= '0' && line.text.back() <= '9') return true;
    FieldReader fields(line.text, layout_.separator);
    while (const std::optional<Field> field = fields.Next()) {
      if (!field->text.empty()) return true;
    }
    return false;
  }

  bool HasNumbers(const Line& line) const {
    FieldReader fields(line.text, layout_.separator);
    while (const std::optional<Field> field = fields.Next()) {
      if (Classify(field->text) == FieldKind::kNumber) return true;
    }
    return false;
  }

  void ParseRow(const Line& line, int64_t columns, std::byte* out, int64_t step) const {
    FieldReader fields(line.text, layout_.separator);
    for (int64_t index = 0; index < layout_.indent() + columns; ++index) {
      if (const int64_t column = index - layout_.indent(); column >= 0 && step > 0) {
        // The last has no separator after it.
        index += numbers_.TakePlain(fields, type_, out + (column * step), columns - column - 1);
      }
      std::byte* element = out + (std::max<int64_t>(index - layout_.indent(), 0) * step);
      const std::string_view text = fields.Next().value_or(Field{}).text;
      try {
        if (index >= layout_.indent()) {
          numbers_.Parse(text, type_, element);
        } else if (index < layout_.margin && !text.empty()) {
          Refuse(Quote(text), " stands in a column that is empty in the rows above");
        }
      } catch (const Error& error) {
        Refuse("line ", line.number, ", field ", index + 1, ": ", error.what(),
               Advice(line, index, text));
      }
    }
    for (int64_t i = 1; i <= layout_.remarks; ++i) {
      const std::string_view text = fields.Next().value_or(Field{}).text;
      if (Classify(text) != FieldKind::kNumber) continue;
      Refuse("line ", line.number, ", field ", layout_.indent() + columns + i, ": ", Quote(text),
             " stands in a column that has only words in the first rows");
    }
  }

  std::string Advice(const Line& line, int64_t index, std::string_view text) const {
    const FieldKind kind = Classify(text);
    if (kind == FieldKind::kNumber) return "";
    if (kind == FieldKind::kEmpty && layout_.separator == Separator::kTab && index > 0) {
      return Cat("; if the tabs only align the numbers, pass ",
                 options_.Flag("separator", "space"));
    }
    if (text.starts_with('[') || text.ends_with(']') || text.ends_with(';')) {
      return "; write one row on each line, without brackets or a semicolon at its end";
    }
    if (line.number > layout_.typical_line && kind == FieldKind::kWord && !HasNumbers(line)) {
      return "; if this line is no row, remove it";
    }
    const bool missing = kind == FieldKind::kEmpty || IsMissingValue(text);
    std::string advice = HasNumbers(line) && layout_.has_header ? "" : AdviceToSkip(line);
    const int64_t names = index - layout_.margin + 1;
    if (!missing && names > layout_.row_names && names < layout_.row_names + layout_.columns &&
        (index == layout_.margin || line.number == layout_.typical_line)) {
      advice +=
          Cat("; if the rows' names end with this column, pass ", options_.RowNamesFlag(names));
    }
    return advice;
  }

  std::string AdviceToSkip(const Line& line) const {
    if (line.number >= layout_.typical_line) return "";
    return Cat("; if the numbers begin in line ", layout_.typical_line, ", pass ",
               options_.Flag("skip-lines", layout_.typical_line - 1));
  }

  // A stray word or an empty field in either row says more than their lengths do.
  [[noreturn]] void RefuseMisfit(const Line& line) const {
    const auto count_numbers = [&](const Line& row) {
      const RowOutline outline(row, layout_);
      const int64_t expected = std::min(outline.written, layout_.indent() + layout_.columns);
      const int64_t count = std::max<int64_t>(
          std::max(outline.width - layout_.remarks, expected) - layout_.indent(), 0);
      alignas(double) std::array<std::byte, 16> unused{};
      ParseRow(row, count, unused.data(), 0);
      return count;
    };
    const Line top =
        LineReader(layout_.body, layout_.first_line, options_.has_comments()).Next().value();
    const int64_t first = count_numbers(top);
    const int64_t count = count_numbers(line);
    std::string advice = AdviceToSkip(top);
    if (layout_.separator == Separator::kComma && first + count == 3 && !options_.separator) {
      advice +=
          Cat("; for one column with decimal commas, pass ", options_.Flag("decimal", "comma"));
    }
    Refuse("line ", line.number, " has ", count, count == 1 ? " number" : " numbers", ", but line ",
           layout_.first_line, " has ", first, advice);
  }

  const std::string_view text_;
  const TextOptions& options_;
  const TableLayout layout_;
  std::vector<std::string> notes_;
  const TableNumbers numbers_;
  std::vector<Chunk> chunks_;
  ElementType type_ = ElementType::kF64;
  bool has_comments_ = false;
  std::optional<PossibleEnd> end_of_rows_;
};

}  // namespace

Loaded ReadTable(std::string_view bytes, const TextOptions& options) {
  return TableReader(PlainText(bytes), options).Read();
}

}  // namespace gemm
