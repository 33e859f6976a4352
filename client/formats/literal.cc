#include "client/formats/literal.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "client/formats/number.h"
#include "client/formats/spelling.h"
#include "client/formats/text/text_lines.h"
#include "common/base/text.h"

namespace gemm {
namespace {

using Row = std::vector<std::string>;

Row SplitRow(std::string_view text) {
  Row row;
  for (const std::string_view part : Split(text, ',')) {
    if (Trim(part).empty()) row.emplace_back();
    FieldReader fields(Trim(part), Separator::kSpaces);
    while (const std::optional<Field> field = fields.Next()) {
      row.push_back(Respell(field->text, DecimalMark::kPoint).value());
    }
  }
  if (row.back().empty()) row.pop_back();
  return row;
}

}  // namespace

Loaded ReadLiteral(std::string_view text, std::optional<ElementType> type) {
  text = Trim(text);
  if (!text.starts_with('[') || text.find_first_of("[]", 1) != text.size() - 1 ||
      !text.ends_with(']')) {
    Refuse("a literal is written as \"[1 2; 3 4]\"");
  }
  std::string inside(text.substr(1, text.size() - 2));
  std::ranges::replace(inside, '\n', ';');
  std::vector<Row> rows;
  bool complex = false;
  for (const std::string_view part : Split(inside, ';')) {
    Row row = SplitRow(part);
    if (row.empty()) continue;
    if (!rows.empty() && row.size() != rows.front().size()) {
      Refuse("row ", rows.size() + 1, " has ", row.size(), " numbers, but row 1 has ",
             rows.front().size());
    }
    complex = complex || std::ranges::any_of(row, LooksComplex);
    rows.push_back(std::move(row));
  }

  Matrix matrix({.type = type.value_or(complex ? ElementType::kC128 : ElementType::kF64),
                 .rows = std::ssize(rows),
                 .cols = rows.empty() ? 0 : std::ssize(rows.front())});
  std::byte* out = matrix.view().bytes().data();
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t col = 0; col < rows[row].size(); ++col, out += SizeOf(matrix.type())) {
      About(Cat("row ", row + 1, ", field ", col + 1), [&] {
        ParseElement(rows[row][col], matrix.type(), out);
        if (!type) CheckWholeIsExact(rows[row][col]);
      });
    }
  }
  return Loaded::Own(std::move(matrix));
}

}  // namespace gemm
