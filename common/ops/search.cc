#include "common/ops/search.h"

#include "common/base/text.h"
#include "common/matrix/type_rules.h"

namespace gemm {
namespace {

// A candidate has 32 bits for its index.
constexpr int64_t kMostCorpusRows = 4'000'000'000;

// Beyond this, the error bound of a product in f32 would rule out no row.
constexpr int64_t kMostSearchDepth = int64_t{1} << 20;

// Up to this, every device multiplies i8 in one call, and no sum wraps.
constexpr int64_t kMostDepthForBytes = int64_t{1} << 16;

Strided CheckRealMatrix(size_t input, const SizedView& given) {
  const std::string_view name = kSearchInputNames.at(input);
  const Strided view = CheckView(name, given.view, given.buffer_bytes);
  if (view.shape.batch != 1) Refuse(name, " is a batch of ", view.shape.batch, ", not one matrix");
  if (IsComplex(view.type)) Refuse(name, " is ", view.type, ", but must be real");
  return view;
}

void CheckSearchSizes(const Shape& queries, const Shape& corpus, int64_t k) {
  if (queries.cols != corpus.cols) {
    Refuse("the queries are ", queries, " and the corpus is ", corpus,
           ", but both must have one vector in each row, and so as many columns");
  }
  if (corpus.cols == 0) Refuse("the corpus is ", corpus, ", but must have a column at least");
  if (k < 1) Refuse("k is ", k, ", but must be at least 1");
  if (k > corpus.rows) {
    Refuse("k is ", k, ", but the corpus has only ", corpus.rows,
           corpus.rows == 1 ? " row" : " rows");
  }
  if (corpus.rows > kMostCorpusRows || corpus.cols > kMostSearchDepth) {
    Fail(ErrorCode::kTooLarge, "the corpus is ", corpus, ", but may be at most ",
         Shape{1, kMostCorpusRows, kMostSearchDepth});
  }
}

Strided AsColumnOfScales(size_t input, const Strided& given, int64_t rows) {
  const Strided column = given.shape.cols == 1 ? given : given.Transposed();
  if (column.shape.cols != 1 || (column.shape.rows != 1 && column.shape.rows != rows)) {
    Refuse(kSearchInputNames.at(input), " is ", given.shape,
           ", but must be one value, or a vector with one for each of the ", rows,
           input == kQueryScale ? " queries" : " rows of the corpus");
  }
  return column.BroadcastTo({1, rows, 1});
}

// The estimates need sums that do not wrap, and that keep all of their type's digits.
ElementType TypeForEstimates(ElementType promoted, int64_t depth) {
  if (promoted == ElementType::kF8E4M3) return ElementType::kF16;
  if (promoted == ElementType::kI8 && depth <= kMostDepthForBytes) return promoted;
  return IsInteger(promoted) ? ElementType::kF64 : promoted;
}

}  // namespace

Search Canonicalize(const SearchSettings& settings,
                    std::span<const std::optional<SizedView>> inputs) {
  Search search{.k = settings.k, .metric = settings.metric};
  if (static_cast<size_t>(settings.metric) >= kMetricNames.size()) {
    Refuse("the metric ", static_cast<int>(settings.metric), " does not exist");
  }
  for (const size_t side : {kQueries, kCorpus}) {
    if (!inputs[side]) Refuse(kSearchInputNames.at(side), " is missing");
    search.views.at(side) = CheckRealMatrix(side, inputs[side].value());
  }
  CheckSearchSizes(search.view(kQueries).shape, search.view(kCorpus).shape, search.k);

  bool fractional = settings.metric == Metric::kCosine;
  for (const size_t side : {kQueries, kCorpus}) {
    const size_t input = kQueryScale + side;
    if (const std::optional<SizedView>& given = inputs[input]) {
      search.views.at(input) =
          AsColumnOfScales(input, CheckRealMatrix(input, *given), search.rows(side));
      fractional = true;
    } else if (const std::optional<Scalar>& number = settings.scales.at(side)) {
      if (number->imag() != 0) {
        Refuse(kSearchInputNames.at(input), " has the imaginary part ", number->imag(),
               ", but must be real");
      }
      search.scales.at(side) = number->real();
      fractional = true;
    }
  }

  const ElementType promoted = Promote(search.view(kQueries).type, search.view(kCorpus).type);
  search.compute_type = TypeForEstimates(promoted, search.depth());
  const ElementType score_type =
      fractional ? Promote(promoted, ElementType::kF32) : SumType(promoted);
  for (const size_t output : {kScores, kIndices}) {
    search.views.at(output) =
        CheckView("the result", {.type = output == kScores ? score_type : ElementType::kI64,
                                 .rows = search.rows(kQueries),
                                 .cols = search.k});
  }
  return search;
}

}  // namespace gemm
