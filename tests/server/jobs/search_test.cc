// The nearest rows, from the scheduler down.
#include <gmock/gmock.h>

#include <atomic>
#include <cmath>

#include "common/matrix/type_rules.h"
#include "tests/support/errors.h"
#include "tests/support/rig_targets.h"
#include "tests/support/test_search.h"

namespace gemm::test {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;

constexpr std::array kMetrics = {Metric::kDot, Metric::kCosine, Metric::kL2};

class SearchTest : public RigTest {
 protected:
  static TestMatrix Column(ElementType type, const std::vector<double>& values) {
    TestMatrix column(type, {1, std::ssize(values), 1});
    column.Fill([&](const Shape& at) { return values[at.rows]; });
    return column;
  }

  TestMatrix Uniform(ElementType type, int64_t rows, int64_t cols, double shift = 0) {
    TestMatrix matrix(type, {1, rows, cols});
    const double size = IsInteger(type) ? 100 : 1;
    matrix.Fill([&](const Shape&) {
      const double value = shift + (size * random_.Real());
      return IsInteger(type) ? std::round(value) : value;
    });
    return matrix;
  }

  // With few values, many scores are equal.
  TestSearch AnySearch(ElementType type, ElementType type_of_queries) {
    const bool few_values = random_.OneIn(3);
    const auto matrix = [&](ElementType own, int64_t rows, int64_t cols) {
      TestMatrix made = TestMatrix::Scattered(own, {1, rows, cols}, random_);
      made.Fill([&](const Shape&) {
        const int64_t most = few_values ? 1 : 100;
        return few_values || IsInteger(own) ? static_cast<double>(random_.Between(-most, most))
                                            : random_.Real();
      });
      return made;
    };
    const int64_t depth = random_.OneIn(2) ? 16 * random_.Between(1, 2) : random_.Between(1, 20);
    const int64_t rows = random_.Between(1, random_.OneIn(3) ? 40 : 1500);
    TestSearch search{matrix(type_of_queries, random_.From({1, 3, 16, 19}), depth),
                      matrix(type, rows, depth),
                      {random_.Between(1, random_.OneIn(4) ? rows : std::min<int64_t>(rows, 12)),
                       random_.From(kMetrics)}};
    for (const size_t side : {kQueries, kCorpus}) {
      const int64_t count = side == kQueries ? search.queries.shape().rows : rows;
      if (random_.OneIn(4)) {
        const ElementType of_scale =
            random_.From({ElementType::kF32, ElementType::kBF16, ElementType::kI8});
        search.scales.at(side) = matrix(of_scale, random_.OneIn(4) ? 1 : count, 1);
      } else if (random_.OneIn(6)) {
        search.settings.scales.at(side) = random_.From({-2.0, 0.25, 0.0});
      }
    }
    for (bool& stored : search.stored) stored = random_.OneIn(2);
    return search;
  }

  static void ExpectBest(Rig& rig, const TestSearch& search) {
    EXPECT_TRUE(AreTheBest(search, RunSearch(rig, search)))
        << kMetricNames.at(static_cast<size_t>(search.settings.metric)) << ", k "
        << search.settings.k << ", " << Name(search.queries.type()) << " "
        << ToText(search.queries.shape()) << " in " << Name(search.corpus.type()) << " "
        << ToText(search.corpus.shape());
  }

  Random random_{19};
};

INSTANTIATE_TEST_SUITE_P(, SearchTest, RigTargets(), testing::PrintToStringParamName());

TEST_P(SearchTest, MatchesTheReferenceForEveryRealType) {
  Rig rig(options());
  for (const ElementType type : kElementTypes) {
    if (IsComplex(type) || (options().splits && type != ElementType::kF32)) continue;
    for (int round = 0; round < (options().cuda ? 24 : 8); ++round) {
      const ElementType other = random_.From({ElementType::kF32, ElementType::kI8});
      ExpectBest(rig, AnySearch(type, random_.OneIn(4) ? other : type));
    }
  }
  EXPECT_EQ(rig.BytesInUse(), 0);
}

TEST_P(SearchTest, GivesTheKnownAnswers) {
  using enum ElementType;
  Rig rig(options());
  const TestMatrix one = Column(kF32, {1});
  const std::vector<double> order = {1, 2, 4, 0};
  for (int64_t k = 1; k <= 4; ++k) {
    EXPECT_THAT(RunSearch(rig, {one, Column(kF32, {7, 9, 9, 1, 9}), {k}}).indices.Values(),
                ElementsAreArray(order.data(), k));
  }
  EXPECT_THAT(RunSearch(rig, {one, Column(kF32, {NAN, 2, -NAN, 1}), {4}}).indices.Values(),
              ElementsAre(1, 3, 0, 2));

  const Found far = RunSearch(
      rig, {Column(kF32, {16384}), Column(kF32, {16387, 16385, 16384}), {3, Metric::kL2}});
  EXPECT_THAT(far.indices.Values(), ElementsAre(2, 1, 0));
  EXPECT_THAT(far.scores.Values(), ElementsAre(0, 1, 9));

  const Found zero = RunSearch(rig, {one, Column(kF32, {-3, 0, 2}), {3, Metric::kCosine}});
  EXPECT_THAT(zero.scores.Values(), ElementsAre(1, 0, -1));

  const Found half = RunSearch(
      rig,
      {TestMatrix::Of(kF16, {{1, 1}}), TestMatrix::Of(kF16, {{2048, 0.25}, {2048, 0.5}}), {2}});
  EXPECT_THAT(half.scores.Values(), ElementsAre(2048.5, 2048.25));

  TestSearch overflowing{Column(kI8, {1}), Column(kI8, {1, 2, 3, 4, 5, 6, 7}), {2}};
  overflowing.settings.scales = {1e30, 1e30};
  EXPECT_THAT(RunSearch(rig, overflowing).indices.Values(), ElementsAre(0, 1));
}

TEST_P(SearchTest, DataFarFromTheOriginGivesTheSameRows) {
  Rig rig(options());
  for (const auto& [type, shift] : {std::pair(ElementType::kF32, 30.0),
                                    {ElementType::kF32, 1e5},
                                    {ElementType::kF16, 200},
                                    {ElementType::kF64, 1e12},
                                    {ElementType::kI32, 2e9},
                                    {ElementType::kI64, 1e15}}) {
    for (const Metric metric : {Metric::kL2, Metric::kCosine}) {
      ExpectBest(rig, {Uniform(type, 3, 8, shift), Uniform(type, 3000, 8, shift), {5, metric}});
    }
  }
}

TEST_P(SearchTest, LongRowsDoNotHideAShortOneThatIsBetter) {
  Rig rig(options());
  TestMatrix corpus(ElementType::kF32, {1, 2000, 2});
  corpus.Fill(
      [](const Shape& at) { return static_cast<double>(at.cols) * (at.rows < 2 ? 1e7 : 1); });
  corpus.Set({0, 1500, 0}, 5.0);
  const Found found = RunSearch(rig, {TestMatrix::Of(ElementType::kF32, {{1, 0}}), corpus, {1}});
  EXPECT_THAT(found.indices.Values(), ElementsAre(1500));
}

// The few that differ do so by less than the product's error, in one element or in their scale.
TEST_P(SearchTest, RowsThatAreAlmostCopiesAreToldFromCopies) {
  Rig rig(options());
  for (const ElementType type : {ElementType::kF32, ElementType::kF16, ElementType::kI32}) {
    const double base = type == ElementType::kF16 ? 2000 : 1e7;
    TestSearch search{
        TestMatrix(type, {1, 1, 67}), TestMatrix(type, {1, 5000, 67}), {6, Metric::kL2}};
    search.queries.Fill([&](const Shape&) { return base + 1; });
    search.corpus.Fill([&](const Shape&) { return base; });
    for (const auto& [row, col] : {std::pair(1024, 0), {2047, 66}, {3001, 35}, {4999, 64}}) {
      search.corpus.Set({0, row, col}, base + 1);
    }
    EXPECT_THAT(RunSearch(rig, search).indices.Values(), ElementsAre(1024, 2047, 3001, 4999, 0, 1));
    search.scales[1] = Column(ElementType::kF32, std::vector<double>(5000, 1));
    search.scales[1]->Set({0, 4000, 0}, 1 + 0x1p-23);
    ExpectBest(rig, search);
  }
}

TEST_P(SearchTest, SortedRowsGiveTheLastAndEqualRowsTheFirst) {
  Rig rig(options());
  for (const ElementType type : {ElementType::kF32, ElementType::kF64, ElementType::kI8}) {
    const TestMatrix row = Uniform(type, 1, 17);
    TestMatrix equal(type, {1, 3001, 17});
    equal.Fill([&](const Shape& at) { return row.Get({0, 0, at.cols}); });
    for (const Metric metric : kMetrics) {
      for (const TestMatrix& query : {row, Uniform(type, 1, 17)}) {
        EXPECT_THAT(RunSearch(rig, {query, equal, {3, metric}}).indices.Values(),
                    ElementsAre(0, 1, 2));
      }
    }
  }
  TestMatrix sorted(ElementType::kF32, {1, 40000, 1});
  sorted.Fill([](const Shape& at) { return static_cast<double>(at.rows); });
  for (const int64_t k : {3, 700})
    ExpectBest(rig, {Column(ElementType::kF32, {1, -1}), sorted, {k}});
}

TEST_P(SearchTest, HugeTinyAndNonFiniteRowsTakeTheirPlaces) {
  Rig rig(options());
  for (const auto& [type, huge] : {std::pair(ElementType::kF32, 1e30),
                                   {ElementType::kBF16, 1e30},
                                   {ElementType::kF64, 1e140}}) {
    const auto odd_rows = [&, type = type, huge = huge](int64_t rows) {
      TestMatrix matrix = Uniform(type, rows, 4);
      for (int64_t row = 0; row < rows; row += 3) {
        const auto times = random_.From<double>({huge, 1 / huge, 0, NAN, INFINITY});
        for (int64_t col = 0; col < (std::isfinite(times) ? 4 : 1); ++col) {
          matrix.Set({0, row, col}, matrix.Get({0, row, col}).real() * times);
        }
      }
      return matrix;
    };
    for (const Metric metric : kMetrics) {
      for (const int64_t k : {4, 300}) ExpectBest(rig, {odd_rows(24), odd_rows(300), {k, metric}});
    }
  }
  const Found found = RunSearch(rig, {TestMatrix::Of(ElementType::kF64, {{3e-300, 4e-300}}),
                                      TestMatrix::Of(ElementType::kF64, {{0, 1e300}, {1e-310, 0}}),
                                      {2, Metric::kCosine}});
  EXPECT_THAT(found.scores.Values(), ElementsAre(testing::DoubleEq(0.8), testing::DoubleEq(0.6)));
}

// With this many queries, a GPU keeps the sums in f16.
TEST_P(SearchTest, HalvesOfAnySizeGiveTheBestRows) {
  Rig rig(options());
  const auto halves = [&](int64_t rows, double size, double spread) {
    TestMatrix matrix(ElementType::kF16, {1, rows, 24});
    matrix.Fill([&](const Shape& at) {
      const double sign = rows < 100 && at.rows % 2 == 0 ? -1 : 1;
      return sign * size * (1 - (spread * std::abs(random_.Real()))) / (at.cols == 5 ? 3e4 : 1);
    });
    return matrix;
  };
  // The sums overflow, are closer than f16 tells, or are subnormal.
  for (const auto& [size, spread] : {std::pair(6e4, 0.5), {1.0, 0.004}, {3e-7, 1.0}}) {
    for (const double size_of_queries : {6e4, 1e-6}) {
      for (const Metric metric : kMetrics) {
        ExpectBest(rig, {halves(16, size_of_queries, 1), halves(400, size, spread), {3, metric}});
      }
    }
  }
}

TEST_P(SearchTest, AnIntegerScoreIsExactOrAnError) {
  using enum ElementType;
  Rig rig(options());
  const double big = 0x1p31 + 1;
  ExpectBest(rig,
             {TestMatrix::Of(kI64, {{big, 1}}), TestMatrix::Of(kI64, {{big, 0}, {big, 1}}), {2}});
  const TestMatrix huge = TestMatrix::Of(kI64, {{0x1p62, 0x1p62, 4}});
  EXPECT_THAT(
      RunSearch(rig, {huge, TestMatrix::Of(kI64, {{0x1p62, -0x1p62, -3}}), {1}}).scores.Values(),
      ElementsAre(-12));
  EXPECT_ERROR(RunSearch(rig, {huge, TestMatrix::Of(kI64, {{0x1p62, -0x1p62, 0x1p62}}), {1}}),
               kNumerical, "does not fit");
  // A row that is not returned may be beyond the range, and does not wrap into the answer.
  for (const auto& [type, far] : {std::pair(kI32, 65536.0), {kI64, 0x1p32}}) {
    TestSearch search{Column(type, {0}), Column(type, {far, 5}), {1, Metric::kL2}};
    EXPECT_THAT(RunSearch(rig, search).indices.Values(), ElementsAre(1));
    search.settings.k = 2;
    EXPECT_ERROR(RunSearch(rig, search), kNumerical, "does not fit");
    search.settings.scales[0] = 1;
    EXPECT_THAT(RunSearch(rig, search).scores.Values(), ElementsAre(25, far * far));
  }
}

TEST_P(SearchTest, ManyQueriesAndALargeK) {
  Rig rig(options());
  ExpectBest(rig, {Uniform(ElementType::kF32, options().cuda ? 5000 : 300, 3),
                   Uniform(ElementType::kF32, 70, 3),
                   {1, Metric::kL2}});
  const int64_t k = options().device_bytes < kMiB ? 1100 : 9000;
  ExpectBest(rig, {Uniform(ElementType::kF16, 2, 8), Uniform(ElementType::kF16, 20000, 8), {k}});
}

TEST_P(SearchTest, AStoredCorpusIsMeasuredOnce) {
  Rig rig(options());
  const int64_t rows = 2003;
  std::atomic<int64_t> measured = 0;
  rig.device().Tamper([&](Operation& operation) {
    if (const auto* op = std::get_if<MeasureRows>(&operation)) measured += op->rows.view.shape.rows;
  });
  TestSearch search{Uniform(ElementType::kF32, 1, 16), Uniform(ElementType::kF16, rows, 16), {4}};
  search.stored[kCorpus] = true;
  const BufferPtr corpus = search.Prepare(rig).inputs[kCorpus];
  for (const Metric metric : kMetrics) {
    search.settings.metric = metric;
    JobRequest request = search.Prepare(rig);
    request.inputs[kCorpus] = corpus;
    EXPECT_TRUE(AreTheBest(search, RunSearch(rig, std::move(request))));
  }
  EXPECT_EQ(measured, rows + std::ssize(kMetrics));
}

TEST_P(SearchTest, WaitingQueriesShareOnePassAndGetTheirOwnRows) {
  Rig rig(options());
  std::atomic<int64_t> passes = 0;
  rig.device().Tamper(
      [&](Operation& op) { passes += std::holds_alternative<RankRows>(op) ? 1 : 0; });
  const TestSearch model{Uniform(ElementType::kF32, 1, 8),
                         Uniform(ElementType::kF32, 500, 8),
                         {1, Metric::kL2},
                         {std::nullopt, Uniform(ElementType::kF32, 500, 1)},
                         {false, true, false, true}};
  const std::vector<BufferPtr> shared = model.Prepare(rig).inputs;
  std::vector<TestSearch> searches(7, model);
  std::vector<JobRequest> requests;
  for (TestSearch& search : searches) {
    search.queries = Uniform(ElementType::kF32, random_.Between(1, 2), 8);
    search.scales[0] = Uniform(ElementType::kF32, search.queries.shape().rows, 1);
    search.settings.k = random_.Between(1, 9);
    if (&search == &searches.back()) search.settings.metric = Metric::kDot;
    JobRequest& request = requests.emplace_back(search.Prepare(rig));
    request.owner.caller = Cat("caller ", requests.size());
    for (const size_t input : {kCorpus, kCorpusScale}) request.inputs[input] = shared[input];
  }
  auto outcomes = rig.SubmitTogether(requests);
  for (size_t i = 0; i < searches.size(); ++i) {
    ASSERT_FALSE(outcomes[i].get().error);
    EXPECT_TRUE(AreTheBest(searches[i], {*requests[i].search, requests[i].outputs})) << i;
  }
  if (!options().tiny_steps && options().device_bytes > kMiB) {
    EXPECT_EQ(passes, 2);
  }
}

TEST_P(SearchTest, AScoreThatDoesNotFitFailsNoOtherSearch) {
  using enum ElementType;
  Rig rig(options());
  const TestSearch fits{
      Column(kI32, {0}), Column(kI32, {65536, 5}), {1, Metric::kL2}, {}, {false, true}};
  TestSearch fails = fits;
  fails.settings.k = 2;
  std::vector<JobRequest> requests = {fits.Prepare(rig), fails.Prepare(rig), fits.Prepare(rig)};
  for (JobRequest& request : requests) request.inputs[kCorpus] = requests.front().inputs[kCorpus];
  auto outcomes = rig.SubmitTogether(requests);
  EXPECT_EQ(outcomes[1].get().error.value().code(), ErrorCode::kNumerical);
  for (const size_t i : {0, 2}) {
    ASSERT_FALSE(outcomes[i].get().error);
    EXPECT_THAT(Found(*requests[i].search, requests[i].outputs).scores.Values(), ElementsAre(25));
  }
}

TEST_P(SearchTest, AFaultAtAnyStepFailsTheJobAndKeepsNoHalfMadeForm) {
  Rig rig(options());
  TestSearch search{Uniform(ElementType::kF32, 2, 8), Uniform(ElementType::kF16, 1100, 8), {3}};
  search.stored[kCorpus] = true;
  for (int64_t step = 0;; ++step) {
    JobRequest failing = search.Prepare(rig);
    JobRequest next = search.Prepare(rig);
    next.inputs[kCorpus] = failing.inputs[kCorpus];
    rig.device().FailOperationAfter(step);
    const std::optional<Error> error = rig.Submit(std::move(failing)).get().error;
    rig.device().StopFailing();
    EXPECT_TRUE(AreTheBest(search, RunSearch(rig, std::move(next))));
    if (!error) {
      EXPECT_GT(step, 3);
      break;
    }
    EXPECT_EQ(error->code(), ErrorCode::kDeviceFailure);
  }
  EXPECT_EQ(rig.BytesInUse(), 0);
}

}  // namespace
}  // namespace gemm::test
