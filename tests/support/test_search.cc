#include "tests/support/test_search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "common/matrix/type_rules.h"

namespace gemm::test {
namespace {

using Vectors = std::vector<std::vector<long double>>;

Vectors ScaledRows(const TestSearch& search, size_t side) {
  const TestMatrix& matrix = side == kQueries ? search.queries : search.corpus;
  const std::optional<TestMatrix>& scales = search.scales.at(side);
  Vectors rows(matrix.shape().rows);
  ForEachIndex(matrix.shape(), [&](const Shape& at) {
    const long double scale = scales ? scales->Get({0, at.rows % scales->shape().rows, 0}).real()
                                     : search.settings.scales.at(side).value_or(1).real();
    rows[at.rows].resize(matrix.shape().cols);
    rows[at.rows][at.cols] = scale * matrix.Get(at).real();
  });
  return rows;
}

struct ExactScore {
  ExactScore(Metric metric, const std::vector<long double>& a, const std::vector<long double>& b) {
    long double aa = 0;
    long double bb = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      const long double term = metric == Metric::kL2 ? (a[i] - b[i]) * (a[i] - b[i]) : a[i] * b[i];
      value += term;
      // A scale rounds each element before the difference is taken.
      size += metric == Metric::kL2 ? std::abs(a[i] - b[i]) * (std::abs(a[i]) + std::abs(b[i]))
                                    : std::abs(term);
      aa += a[i] * a[i];
      bb += b[i] * b[i];
    }
    if (metric != Metric::kCosine || size == 0) return;
    value /= std::sqrt(aa * bb);
    size = 1;
  }

  long double value = 0;
  long double size = 0;
};

bool IsBetter(Metric metric, long double one, int64_t i, long double other, int64_t j) {
  if (std::isnan(one) != std::isnan(other)) return std::isnan(other);
  if (std::isnan(one) || one == other) return i < j;
  return (one < other) == (metric == Metric::kL2);
}

}  // namespace

JobRequest TestSearch::Prepare(Rig& rig) const {
  const std::array matrices = {&queries, &corpus, scales[0] ? &*scales[0] : nullptr,
                               scales[1] ? &*scales[1] : nullptr};
  std::array<std::optional<SizedView>, kScores> views;
  JobRequest request{.inputs = std::vector<BufferPtr>(kScores), .outputs = {}};
  for (size_t input = 0; input < kScores; ++input) {
    const TestMatrix* const matrix = matrices.at(input);
    if (matrix == nullptr) continue;
    views.at(input) = {matrix->view().spec(), std::ssize(matrix->view().bytes())};
    request.inputs[input] = rig.NewBuffer(*matrix, stored.at(input));
    request.inputs[input]->Settle();
  }
  request.search = std::make_shared<Search>(Canonicalize(settings, views));
  for (const size_t output : {kScores, kIndices}) {
    const Strided& view = request.search->view(output);
    request.outputs.push_back(rig.NewBuffer({view.type, view.shape}));
  }
  return request;
}

Found::Found(const Search& search, const std::vector<BufferPtr>& outputs)
    : scores(search.view(kScores).type, search.view(kScores).shape),
      indices(ElementType::kI64, scores.shape()) {
  CopyOut(*outputs.front(), scores);
  CopyOut(*outputs.back(), indices);
}

Found RunSearch(Rig& rig, JobRequest request) {
  const Search search = *request.search;
  const std::vector<BufferPtr> outputs = request.outputs;
  if (const auto error = rig.Submit(std::move(request)).get().error) throw Error(*error);
  return {search, outputs};
}

testing::AssertionResult AreTheBest(const TestSearch& search, const Found& found) {
  const Metric metric = search.settings.metric;
  const ElementType type = found.scores.type();
  const Vectors queries = ScaledRows(search, kQueries);
  const Vectors corpus = ScaledRows(search, kCorpus);
  const auto rounded = [&](long double value) { return RoundTo(type, value).real(); };
  const auto is_better = std::bind_front(IsBetter, metric);
  for (int64_t query = 0; query < std::ssize(queries); ++query) {
    std::vector<ExactScore> exact;
    exact.reserve(corpus.size());
    for (const auto& row : corpus) exact.emplace_back(metric, queries[query], row);
    std::vector<long double> scores;
    scores.reserve(exact.size());
    for (const ExactScore& one : exact) scores.push_back(rounded(one.value));
    std::vector<int64_t> order(corpus.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order,
                      [&](int64_t i, int64_t j) { return is_better(scores[i], i, scores[j], j); });
    const auto could_be = [&](long double score, int64_t row) {
      const auto [value, size] = exact[row];
      const long double slack = IsInteger(type) ? 0 : size * 0x1p-52L * (corpus[0].size() + 4.0L);
      return score == scores[row] || (std::isnan(score) && std::isnan(value)) ||
             (score >= rounded(value - slack) && score <= rounded(value + slack));
    };

    std::set<int64_t> seen;
    for (int64_t place = 0; place < search.settings.k; ++place) {
      const auto at = [&](const TestMatrix& of, int64_t i) { return of.Get({0, query, i}).real(); };
      const auto row = static_cast<int64_t>(at(found.indices, place));
      const long double score = at(found.scores, place);
      const int64_t due = order[place];
      const bool valid = row >= 0 && row < std::ssize(corpus) && seen.insert(row).second;
      const bool in_order =
          place == 0 || is_better(at(found.scores, place - 1),
                                  static_cast<int64_t>(at(found.indices, place - 1)), score, row);
      // Only a cosine or an f64 score has a rounding that can part equals, or join unequals.
      const bool may_swap =
          type == ElementType::kF64 || metric == Metric::kCosine || (valid && score != scores[due]);
      if (valid && in_order && could_be(score, row) &&
          (row == due || (may_swap && could_be(score, due)))) {
        continue;
      }
      return testing::AssertionFailure()
             << "query " << query << " has row " << row << " with " << score << " in place "
             << place << ", but should have row " << due << " with " << scores[due];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace gemm::test
