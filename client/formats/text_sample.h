// The first lines of a text file, from which the form of its table is worked out.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "client/formats/text_options.h"

namespace gemm {

/// A line that has some field that is not empty.
struct SampledRow {
  Line line;
  std::vector<Field> fields{};  ///< Up to the last that is not empty, and at most a few hundred.
  int64_t lead = 0;             ///< Empty fields before the first that is not.
  int64_t width = 0;            ///< Fields up to the last that is not empty.
  int64_t written = 0;          ///< All fields.
  int64_t numbers = 0;          ///< Among `fields`.
  int64_t words = 0;
  bool named = false;  ///< Whether it begins with a word.
};

struct Sample {
  Separator separator = Separator::kComma;
  std::vector<SampledRow> skipped{};  ///< The last row that `skip_lines` covers, if any.
  std::vector<SampledRow> rows{};
  int64_t first_comment = 0;  ///< Its line, or 0.
  int64_t first_hollow = 0;   ///< Of the first line that has only separators, or 0.
};

/// Unless the options name a separator, it is the first that parts rows into a name and numbers,
/// or else the one that yields the most numbers.
Sample TakeSample(std::string_view text, const TextOptions& options);

}  // namespace gemm
