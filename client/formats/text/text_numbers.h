// Reading a table's fields as numbers, with the decimal mark that the table has.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/number.h"
#include "client/formats/text/text_layout.h"

namespace gemm {

class TableNumbers {
 public:
  /// The first number that can have only one decimal mark settles it. Throws kInvalidArgument if
  /// there are commas and no such number, as in "1,234". It borrows `options`.
  TableNumbers(const TableLayout& layout, const TextOptions& options,
               std::vector<std::string>& notes);

  /// Throws kInvalidArgument with what is wrong. Thread-safe.
  void Parse(std::string_view text, ElementType type, std::byte* out) const {
    if (mark_ != DecimalMark::kPoint || !ParsePlainElement(text, type, out)) {
      ParseRespelled(text, type, out);
    } else if (!options_.type) {
      CheckWholeIsExact(text);
    }
  }

  /// Likewise for up to `most` of `fields`, as long as that is quickly done. Returns how many.
  int64_t TakePlain(FieldReader& fields, ElementType type, std::byte* out, int64_t most) const {
    if (mark_ != DecimalMark::kPoint) return 0;
    if (type == ElementType::kF32) return fields.TakePlain(reinterpret_cast<float*>(out), most);
    return type == ElementType::kF64 ? fields.TakePlain(reinterpret_cast<double*>(out), most) : 0;
  }

 private:
  void QuestionSpaces(std::string_view text) const;
  void ParseRespelled(std::string_view text, ElementType type, std::byte* out) const;
  std::string_view MarkName() const { return mark_ == DecimalMark::kPoint ? "point" : "comma"; }

  const TextOptions& options_;
  Separator separator_;
  DecimalMark mark_;
  std::string evidence_;  // Where the mark was seen.
};

}  // namespace gemm
