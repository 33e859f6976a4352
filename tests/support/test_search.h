// A search for tests, and an answer to it that shares no code with the daemon.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <optional>
#include <vector>

#include "common/ops/search.h"
#include "tests/support/rig.h"

namespace gemm::test {

struct TestSearch {
  TestMatrix queries;
  TestMatrix corpus;
  SearchSettings settings;
  std::array<std::optional<TestMatrix>, 2> scales{};  ///< Columns.
  std::array<bool, kScores> stored{};

  /// Its inputs are ready.
  JobRequest Prepare(Rig& rig) const;
};

/// The outputs of a job that has ended.
struct Found {
  Found(const Search& search, const std::vector<BufferPtr>& outputs);

  TestMatrix scores;
  TestMatrix indices;
};

/// Throws the job's error.
Found RunSearch(Rig& rig, JobRequest request);
inline Found RunSearch(Rig& rig, const TestSearch& search) {
  return RunSearch(rig, search.Prepare(rig));
}

/// Whether each place has the row that it would have if all were scored in long double and rounded
/// to the type of the scores. Rows may swap only if f64 cannot tell their scores apart.
testing::AssertionResult AreTheBest(const TestSearch& search, const Found& found);

}  // namespace gemm::test
