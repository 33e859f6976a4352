// A request for a new matrix that is made of the rows of others, and the one function that checks
// it, for the client and the daemon alike.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "common/matrix/view_check.h"

namespace gemm {

inline constexpr std::array<std::string_view, 6> kRowCopyInputNames = {
    "matrix 1", "matrix 2", "matrix 3", "matrix 4", "matrix 5", "matrix 6"};

inline constexpr int64_t kMostIndices = int64_t{1} << 18;

/// All that a request says apart from its matrices.
struct RowCopySettings {
  /// The rows to take, counted through one input after another. If absent, all of them.
  std::optional<std::vector<int64_t>> indices{};
  /// The output takes the place of the first input under a name, if that still has the name.
  bool appends = false;
};

struct RowCopy {
  struct Range {
    size_t input = 0;
    int64_t first = 0;
    int64_t count = 0;
  };

  std::vector<Strided> inputs{};
  std::vector<Range> ranges{};  ///< In the order of the output. None is empty.
  Strided output{};             ///< Row-major.
};

/// Its output is packed. Throws kInvalidArgument with the operand, the value and the rule, or
/// kTooLarge. Pure.
RowCopy Canonicalize(const RowCopySettings& settings, std::span<const SizedView> inputs);

void CheckRowCopyInputCount(size_t count);

/// Checks that `other`, which has the number `index` + 1 in messages, can go below `first`.
void CheckStackable(const ViewSpec& first, const ViewSpec& other, size_t index);

}  // namespace gemm
