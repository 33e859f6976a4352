#include "client/formats/text_top.h"

#include <charconv>

namespace gemm::table {

bool IsWhole(const Field& field) {
  const std::string_view digits = field.text.substr(field.text.starts_with('-') ? 1 : 0);
  return !digits.empty() && digits.find_first_not_of("0123456789") == std::string_view::npos;
}

bool IsOfKind(const Field& field, FieldKind kind) { return Classify(field.text) == kind; }

bool IsFraction(const Field& field) {
  return !IsWhole(field) && IsOfKind(field, FieldKind::kNumber);
}

Fields From(const SampledRow& row, int64_t first) {
  return Fields(row.fields).subspan(std::min<size_t>(first, row.fields.size()));
}

std::optional<Rise> Rise::Of(Fields fields) {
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

bool CountsFrom(Fields fields, int64_t first) {
  const std::optional<Rise> rise = Rise::Of(fields);
  return rise && rise->by_one && rise->first == first;
}

const SampledRow* Top::header() const {
  if (above.empty()) return nullptr;
  const SampledRow& last = above.back();
  const SampledRow& first = rows.front();
  const bool fits = last.width >= first.width && last.width <= first.written;
  return fits && (last.width == 1 || last.width - last.lead > 1 || last.lead == 1) ? &last
                                                                                   : nullptr;
}

std::vector<Field> Top::FirstColumn(size_t from_row) const {
  std::vector<Field> column;
  for (const SampledRow& row : rows.subspan(from_row)) {
    const Fields fields = From(row, layout.margin);
    column.push_back(fields.empty() ? Field{} : fields.front());
  }
  return column;
}

}  // namespace gemm::table
