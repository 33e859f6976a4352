#include "client/formats/text/text_separator.h"

#include <algorithm>
#include <string>

namespace gemm {
namespace {

bool BeginsWithWord(const Line& line, std::string_view ends) {
  const std::string_view text = Trim(line.text, " \t,;\"");
  return Classify(text.substr(0, text.find_first_of(ends))) == FieldKind::kWord;
}

bool HasPart(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// 2 if `separator` parts the line into numbers and names, 1 if it at least finds a number.
int Vote(const Line& line, Separator separator) {
  constexpr size_t kMostBytes = 1024;
  FieldReader fields(line.text.substr(0, kMostBytes), separator);
  int written = 0;
  int numbers = 0;
  int names = 0;
  bool clean = true;
  for (auto field = fields.Next(); field; field = fields.Next(), ++written) {
    if (fields.done() && line.text.size() > kMostBytes) continue;
    const FieldKind kind = Classify(field->text);
    const bool hides_fields = separator == Separator::kSpaces && kind == FieldKind::kWord &&
                              !field->quoted &&
                              (HasPart(field->text, ",") || HasPart(field->text, ";"));
    numbers += kind == FieldKind::kNumber ? 1 : 0;
    names += kind == FieldKind::kWord ? 1 : 0;
    clean = clean && kind != FieldKind::kGarbled && !hides_fields;
  }
  if (written < 2 || numbers == 0) return 0;
  return clean && numbers + names > 1 ? 2 : 1;
}

// "Day 1,5" is a name and 5, or a name and 1.5. A header with a comma settles it.
void QuestionCommaAfterName(const std::vector<Line>& lines, const TextOptions& options) {
  const auto first =
      std::ranges::find_if(lines, [](const Line& line) { return Vote(line, Separator::kComma); });
  const bool settled = first == lines.begin() ? options.by_extension == Separator::kComma
                                              : HasPart((first - 1)->text, ",");
  if (settled || options.decimal || !BeginsWithWord(*first, ",")) return;
  Refuse("in line ", first->number, " the comma could end a name or lie inside a number; pass ",
         options.Flag("separator", "comma"), " for the first, or ",
         options.Flag("separator", "space"));
}

}  // namespace

Separator FindSeparator(std::vector<Line> lines, const TextOptions& options) {
  // In the order in which they win a tie. Spaces are last, since they would hide empty cells.
  std::vector candidates = {Separator::kTab, Separator::kSemicolon, Separator::kComma,
                            Separator::kSpaces};
  for (const Separator separator : candidates) {  // Excel's own way to say it.
    if (lines.front().text == std::string("sep=") + static_cast<char>(separator)) return separator;
  }
  // Titles are prose, so they have no say unless the rows have names too.
  const auto has_name = [](const Line& line) { return BeginsWithWord(line, " \t,;\""); };
  if (!has_name(lines.back())) std::erase_if(lines, has_name);
  const auto quotes_fields = [](const Line& line) {
    return HasPart(line.text, "\",") || HasPart(line.text, ",\"");
  };
  if (options.decimal == DecimalMark::kComma && std::ranges::none_of(lines, quotes_fields)) {
    std::erase(candidates, Separator::kComma);
  }
  const auto votes = [&](Separator separator) {
    int sum = 0;
    for (const Line& line : lines) sum += Vote(line, separator);
    return sum;
  };
  const Separator best = std::ranges::max(candidates, {}, votes);
  if (votes(best) == 0) return Separator::kSpaces;
  if (best == Separator::kComma && votes(best) == votes(Separator::kSpaces)) {
    QuestionCommaAfterName(lines, options);
  }
  return best;
}

}  // namespace gemm
