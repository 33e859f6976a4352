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

// More numbers are better, and then fewer fields of other kinds.
std::pair<int64_t, int64_t> Score(const std::vector<Line>& lines, Separator separator) {
  std::pair<int64_t, int64_t> score;
  for (const Line& line : lines) {
    FieldReader fields(line.text.substr(0, kMostVotingBytes), separator);
    while (const std::optional<Field> field = fields.Next()) {
      const FieldKind kind = Classify(field->text);
      if (kind == FieldKind::kNumber) ++score.first;
      if (kind == FieldKind::kWord || kind == FieldKind::kGarbled) --score.second;
    }
  }
  return score;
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
  return std::ranges::max(kSeparators, {}, [&](Separator separator) {
    const bool allowed = separator != Separator::kComma || commas_may_part;
    return allowed ? Score(lines, separator) : std::pair<int64_t, int64_t>(-1, 0);
  });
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

}  // namespace

Sample TakeSample(std::string_view text, const TextOptions& options) {
  Sample sample;
  std::vector<Line> lines;
  std::optional<Line> skipped;
  LineReader reader(text);
  for (auto line = reader.Next(); line && lines.size() < kMostLines; line = reader.Next()) {
    const bool hollow = Trim(line->text, " \t,;\"").empty();
    if (line->number <= options.skip_lines.value_or(0)) {
      if (!hollow) skipped = line;
      continue;
    }
    RefuseOctavesSpecialForms(*line);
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
