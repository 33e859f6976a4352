// A request for the nearest rows, and the one function that checks it, for the client and the
// daemon alike.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "common/matrix/view_check.h"
#include "gemm/metric.h"
#include "gemm/scalar.h"

namespace gemm {

/// A search's inputs, and then its outputs.
enum SearchMatrix : size_t { kQueries, kCorpus, kQueryScale, kCorpusScale, kScores, kIndices };

inline constexpr std::array<std::string_view, 4> kSearchInputNames = {"queries", "corpus",
                                                                      "scale_a", "scale_b"};

/// In the order of the enum.
inline constexpr std::array<std::string_view, 3> kMetricNames = {"dot", "cosine", "l2"};

/// All that a request says apart from its matrices.
struct SearchSettings {
  int64_t k = 0;
  Metric metric = Metric::kDot;
  std::array<std::optional<Scalar>, 2> scales{};  ///< Those that are numbers. A matrix is an input.
};

/// The k best rows of the corpus for each query, checked, with its types resolved.
struct Search {
  /// By SearchMatrix. A scale is a column with a value for each row, or is absent. The outputs are
  /// row-major.
  std::array<std::optional<Strided>, kIndices + 1> views{};
  std::array<double, 2> scales{1, 1};  ///< Those that are numbers.
  int64_t k = 0;
  Metric metric = Metric::kDot;
  ElementType compute_type = ElementType::kF64;  ///< Of the product that estimates the scores.

  const Strided& view(size_t matrix) const { return views.at(matrix).value(); }
  int64_t rows(size_t matrix) const { return view(matrix).shape.rows; }
  int64_t depth() const { return view(kCorpus).shape.cols; }
};

/// Its outputs are packed. Throws kInvalidArgument with the operand, the value and the rule, or
/// kTooLarge. Pure.
Search Canonicalize(const SearchSettings& settings,
                    std::span<const std::optional<SizedView>> inputs);

}  // namespace gemm
