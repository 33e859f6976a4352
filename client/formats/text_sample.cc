#include "client/formats/text_sample.h"

#include <algorithm>
#include <array>
#include <utility>

namespace gemm {
namespace {

constexpr size_t kMostLines = 128;
constexpr int64_t kMostFields = 256;
constexpr size_t kMostVotingBytes = 1024;

// In the order in which they win a tie. Tabs must come before spaces, which would hide empty cells.
constexpr std::array kSeparators = {Separator::kTab, Separator::kSemicolon, Separator::kComma,
                                    Separator::kSpaces};

bool BeginsWithName(const Line& line) {
  const std::string_view text = Trim(line.text, " \t,;\"");
  return Classify(text.substr(0, text.find_first_of(" \t,;\""))) == FieldKind::kWord;
}

bool HasDigit(const Line& line) {
  return line.text.find_first_of("0123456789") != std::string_view::npos;
}

struct Tally {
  int64_t numbers = 0;
  int64_t words = 0;
  int64_t garbled = 0;
  int64_t words_before_numbers = 0;

  Tally(const Line& line, Separator separator) {
    const bool cut = line.text.size() > kMostVotingBytes;
    FieldReader fields(line.text.substr(0, kMostVotingBytes), separator);
    for (auto field = fields.Next(); field && !(cut && fields.done()); field = fields.Next()) {
      const FieldKind kind = Classify(field->text);
      if (kind == FieldKind::kNumber && numbers++ == 0) words_before_numbers = words;
      words += kind == FieldKind::kWord ? 1 : 0;
      garbled += kind == FieldKind::kGarbled ? 1 : 0;
    }
  }

  bool IsNamedRow() const { return words_before_numbers == 1 && garbled == 0; }
};

// More numbers are better, and then fewer fields of other kinds beside them.
std::pair<int64_t, int64_t> Score(const std::vector<Line>& lines, Separator separator) {
  std::pair<int64_t, int64_t> score;
  for (const Line& line : lines) {
    const Tally tally(line, separator);
    score.first += tally.numbers;
    if (HasDigit(line)) score.second -= tally.words + tally.garbled;
  }
  return score;
}

// Whether the table is mostly rows of one name and then numbers. A name such as "Day 1" would give
// more numbers if it were parted at its spaces.
bool PartsNamedRows(const std::vector<Line>& lines, Separator separator) {
  const auto is_named = [&](const Line& line) { return Tally(line, separator).IsNamedRow(); };
  const auto first = std::ranges::find_if(lines, is_named);
  const auto is_unnamed = [&](const Line& line) { return HasDigit(line) && !is_named(line); };
  // Above them, a title may end in a year; but a row of numbers speaks for another separator.
  const auto is_data = [&](const Line& line) {
    const bool parted = line.text.find(static_cast<char>(separator)) != std::string_view::npos;
    return (!parted || separator == Separator::kComma) &&
           Tally(line, Separator::kSpaces).numbers > 1;
  };
  return std::count_if(first, lines.end(), is_named) >
         std::count_if(first, lines.end(), is_unnamed) +
             std::count_if(lines.begin(), first, is_data);
}

// "Day 1,5" is a name and 5, or a name and 1.5. A header with a comma settles it.
void QuestionCommaAfterName(const std::vector<Line>& lines, const TextOptions& options) {
  const auto is_named = [](const Line& line) {
    return Tally(line, Separator::kComma).IsNamedRow();
  };
  const auto first = std::ranges::find_if(lines, is_named);
  const bool settled = first == lines.begin()
                           ? options.by_extension == Separator::kComma
                           : (first - 1)->text.find(',') != std::string_view::npos;
  if (settled || options.decimal || !PartsNamedRows(lines, Separator::kSpaces)) return;
  Refuse("in line ", first->number, " the comma could end a name or lie inside a number; pass ",
         options.Flag("separator", "comma"), " for the first, or ",
         options.Flag("separator", "space"));
}

Separator ChooseSeparator(std::vector<Line> lines, const TextOptions& options) {
  for (const Separator separator : kSeparators) {  // Excel's own way to say it.
    if (lines.front().text == std::string("sep=") + static_cast<char>(separator)) return separator;
  }
  // Titles are prose, so they have no say unless the rows have names too.
  if (!BeginsWithName(lines.back())) std::erase_if(lines, BeginsWithName);
  const auto quotes_comma = [](const Line& line) {
    FieldReader fields(line.text.substr(0, kMostVotingBytes), Separator::kComma);
    while (const std::optional<Field> field = fields.Next()) {
      if (field->quoted && field->text.find(',') != std::string_view::npos) return true;
    }
    return false;
  };
  const bool commas_may_part =
      options.decimal != DecimalMark::kComma || std::ranges::any_of(lines, quotes_comma);
  std::vector<Separator> candidates(kSeparators.begin(), kSeparators.end());
  if (!commas_may_part) std::erase(candidates, Separator::kComma);
  for (const Separator separator : candidates) {
    if (separator == Separator::kSpaces || !PartsNamedRows(lines, separator)) continue;
    if (separator == Separator::kComma) QuestionCommaAfterName(lines, options);
    return separator;
  }
  return std::ranges::max(candidates, {}, [&](Separator one) { return Score(lines, one); });
}

SampledRow Describe(const Line& line, Separator separator) {
  SampledRow row{line};
  FieldReader fields(line.text, separator);
  while (const std::optional<Field> field = fields.Next()) {
    if (++row.written <= kMostFields) row.fields.push_back(*field);
    if (field->text.empty()) continue;
    if (row.width == 0) {
      row.lead = row.written - 1;
      row.named = Classify(field->text) == FieldKind::kWord;
    }
    row.width = row.written;
  }
  row.fields.resize(std::min(row.width, kMostFields));
  for (const Field& field : row.fields) {
    const FieldKind kind = Classify(field.text);
    row.numbers += kind == FieldKind::kNumber ? 1 : 0;
    row.words += kind == FieldKind::kWord ? 1 : 0;
  }
  return row;
}

// Octave's own format lists only some elements of these, or gives more axes in one column.
void RefuseOctavesSpecialForms(const Line& line) {
  const auto has = [&](std::string_view word) {
    return line.comment.find(word) != std::string_view::npos;
  };
  if (line.comment.starts_with("# ndims:") ||
      (line.comment.starts_with("# type: ") &&
       (has("sparse") || has("diagonal") || has("permutation") || has("range")))) {
    Refuse("line ", line.number, ": ", Quote(line.comment),
           " marks one of Octave's own forms; save full(A) with -ascii -double");
  }
}

// MATLAB shows a matrix with few digits, below a factor that they all share.
void RefuseScaleFactor(const Line& line) {
  const std::string_view text = TrimBlanks(line.text);
  if (!text.ends_with(" *") || !IsNumber(Trim(text, " *"), DecimalMark::kPoint)) return;
  Refuse("line ", line.number, ": ", Quote(text),
         " is a factor that MATLAB only shows; save the matrix with writematrix");
}

}  // namespace

Sample TakeSample(std::string_view text, const TextOptions& options) {
  Sample sample;
  std::vector<Line> lines;
  std::optional<Line> skipped;
  LineReader reader(text);
  for (auto line = reader.Next(); line && lines.size() < kMostLines; line = reader.Next()) {
    const bool hollow = Trim(line->text, " \t,;\"").empty() && !IsLoneEmptyField(*line);
    if (line->number <= options.skip_lines.value_or(0)) {
      if (!hollow) skipped = line;
      continue;
    }
    RefuseOctavesSpecialForms(*line);
    RefuseScaleFactor(*line);
    if (sample.first_comment == 0 && !line->comment.empty()) sample.first_comment = line->number;
    if (!hollow) {
      lines.push_back(*line);
    } else if (sample.first_hollow == 0 && !Trim(line->text, " ").empty()) {
      sample.first_hollow = line->number;
    }
  }
  if (lines.empty()) return sample;
  sample.separator = options.separator ? *options.separator : ChooseSeparator(lines, options);
  if (skipped) sample.skipped.push_back(Describe(*skipped, sample.separator));
  for (const Line& line : lines) sample.rows.push_back(Describe(line, sample.separator));
  return sample;
}

}  // namespace gemm
