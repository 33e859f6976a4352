// The measures and the scores of single rows, in f64. Shared by the CPU's loops and the CUDA
// kernels.
//
// Lanes is the threads that work on one row together: it has kCount, index() and Sum(). The sums
// have one order, so equal rows score equally.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#ifdef __CUDA_ARCH__
#define GEMM_ROLLED _Pragma("unroll 1")
#else
#define GEMM_ROLLED
#endif

#include "server/device/ranking.h"

namespace gemm {

/// The elements of one row, each times a factor.
struct ScaledRow {
  GEMM_HOST_DEVICE ScaledRow(const Tile& tile, int64_t row, double factor)
      : first(tile.base + (tile.view.Index({0, row, 0}) * SizeOf(tile.view.type))),
        stride(tile.view.col_stride),
        times(factor),
        type(tile.view.type) {}

  const std::byte* first;
  int64_t stride;
  double times;
  ElementType type;
};

/// Sums over two rows a and b. For l2, `cross` is of -(a - b)^2.
struct PairSums {
  double cross = 0;
  double of_a = 0;  ///< These two are of squares, and for the cosine alone.
  double of_b = 0;

  template <Metric kMetric>
  constexpr void Add(double a, double b) {
    cross += kMetric == Metric::kL2 ? (a - b) * (b - a) : a * b;
    if constexpr (kMetric == Metric::kCosine) of_a += a * a, of_b += b * b;
  }

  /// `each(add)` calls add(a, b) for some pairs of elements.
  template <class Each>
  constexpr void AddAll(Metric metric, const Each& each) {
    if (metric == Metric::kDot) each([this](double a, double b) { Add<Metric::kDot>(a, b); });
    if (metric == Metric::kCosine) each([this](double a, double b) { Add<Metric::kCosine>(a, b); });
    if (metric == Metric::kL2) each([this](double a, double b) { Add<Metric::kL2>(a, b); });
  }
};

/// The lanes take turns with runs of this many elements.
inline constexpr int kRunLength = 8;

/// Adds whole runs of rows that have the type T and lie in order, and gives the column after them.
template <class T, class Lanes>
GEMM_HOST_DEVICE int AddAlignedRuns(PairSums& sums, Lanes lanes, Metric metric, int depth,
                                    const ScaledRow& a, const ScaledRow& b) {
  struct alignas(sizeof(T) == 1 ? 8 : 16) Run {
    std::array<T, kRunLength> at;
  };
  const auto both = reinterpret_cast<uintptr_t>(a.first) | reinterpret_cast<uintptr_t>(b.first);
  int run = lanes.index();
  if (both % alignof(Run) != 0 || a.stride != 1 || b.stride != 1) return run * kRunLength;
  const auto* const of_a = reinterpret_cast<const Run*>(a.first);
  const auto* const of_b = reinterpret_cast<const Run*>(b.first);
  sums.AddAll(metric, [&](auto add) {
    const auto add_run = [&](const Run x, const Run y) {
      for (int i = 0; i < kRunLength; ++i)
        add(a.times * Widen<double>(x.at[i]), b.times * Widen<double>(y.at[i]));
    };
    // Several loads at once hide the wait for memory.
    constexpr int kAtOnce = sizeof(T) > 4 ? 1 : 8 / std::max<int>(sizeof(T), 2);
    for (; run + ((kAtOnce - 1) * Lanes::kCount) < depth / kRunLength;) {
      std::array<Run, kAtOnce> some;
      for (int i = 0; i < kAtOnce; ++i) some[i] = of_b[run + (i * Lanes::kCount)];
      for (int i = 0; i < kAtOnce; ++i, run += Lanes::kCount) add_run(of_a[run], some[i]);
    }
    GEMM_ROLLED for (; kAtOnce > 1 && run < depth / kRunLength; run += Lanes::kCount) {
      add_run(of_a[run], of_b[run]);
    }
  });
  return run * kRunLength;
}

template <class Lanes>
GEMM_COMPILED_ONCE PairSums SumPair(Lanes lanes, Metric metric, int depth, ScaledRow a,
                                    ScaledRow b) {
  PairSums sums;
  int col = lanes.index() * kRunLength;
  const auto try_as = [&]<class T>(T) {
    if (a.type == ElementTypeOf<T>() && b.type == a.type) {
      col = AddAlignedRuns<T>(sums, lanes, metric, depth, a, b);
    }
  };
  try_as(F16()), try_as(BF16()), try_as(float()), try_as(double()), try_as(int8_t());
  GEMM_ROLLED for (; col < depth; ++col) {
    const double x = a.times * LoadElement<double>(a.type, a.first, col * a.stride);
    const double y = b.times * LoadElement<double>(b.type, b.first, col * b.stride);
    sums.AddAll(metric, [=](auto add) { add(x, y); });
    if ((col + 1) % kRunLength == 0) col += (Lanes::kCount - 1) * kRunLength;
  }
  if (metric != Metric::kCosine) return {lanes.Sum(sums.cross)};
  return {lanes.Sum(sums.cross), lanes.Sum(sums.of_a), lanes.Sum(sums.of_b)};
}

/// If a sum of squares is near an end of f64's range, this factor for the elements brings it back.
constexpr double RemedyFor(double squares) {
  if (squares < 0x1p-900) return 0x1p600;
  return squares > 0x1p900 ? 0x1p-600 : 1;
}

/// Infinity if the squares are beyond f64's range, at either end.
template <class Lanes>
GEMM_HOST_DEVICE double NormOf(Lanes lanes, const Tile& rows, int64_t row) {
  const auto squares = [&](double times) {
    const ScaledRow own(rows, row, times);
    return SumPair(lanes, Metric::kDot, static_cast<int>(rows.view.shape.cols), own, own).cross;
  };
  const double norm = std::sqrt(squares(1));
  return norm == 0 && squares(RemedyFor(0)) != 0 ? kInfinite<double> : norm;
}

/// The sum of a hash of each 8 bytes and their place. Bits is as large as an element.
template <class Bits, class Lanes>
GEMM_HOST_DEVICE uint64_t HashOf(Lanes lanes, const ScaledRow& row, int64_t depth) {
  constexpr int kInWord = 8 / sizeof(Bits);
  uint64_t sum = 0;
  for (int64_t col = lanes.index() * kInWord; col < depth; col += Lanes::kCount * kInWord) {
    uint64_t word = 0;
    for (int i = 0; i < kInWord && col + i < depth; ++i) {
      word |= uint64_t{reinterpret_cast<const Bits*>(row.first)[(col + i) * row.stride]}
              << (8 * sizeof(Bits) * i);
    }
    // SplitMix64's constants.
    word += static_cast<uint64_t>(col + 1) * 0x9e3779b97f4a7c15U;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9U;
    word = (word ^ (word >> 27)) * 0x94d049bb133111ebU;
    sum += word ^ (word >> 31);
  }
  return lanes.Sum(sum);
}

template <class Lanes>
GEMM_HOST_DEVICE void MeasureRow(Lanes lanes, const MeasureRows& op, int64_t row) {
  const double norm = NormOf(lanes, op.rows, row);
  if (lanes.index() == 0) NormIn(op.measures, row) = norm;
  if (const auto& [base, view] = op.shrunk; base != nullptr) {
    const double times = 1 / ShrinkageFor(norm);
    for (int64_t col = lanes.index(); col < op.rows.view.shape.cols; col += Lanes::kCount) {
      const int64_t at = view.Index({0, row, col});
      StoreElement(view.type, base, at, times * LoadElement<double>(view.type, base, at));
    }
  }
  if (op.measures.view.shape.cols == 1) return;
  const auto hash_as = [&]<class Bits>(Bits) {
    if (SizeOf(op.rows.view.type) != sizeof(Bits)) return;
    const uint64_t hash = HashOf<Bits>(lanes, {op.rows, row, 1}, op.rows.view.shape.cols);
    if (lanes.index() == 0) HashIn(op.measures, row) = hash;
  };
  hash_as(uint8_t()), hash_as(uint16_t()), hash_as(uint32_t()), hash_as(uint64_t());
}

template <class Lanes>
GEMM_HOST_DEVICE double Merit(Lanes lanes, const SelectRows& op, int64_t query, int64_t row) {
  const auto sum = [&](double times_query, double times_row) {
    return SumPair(lanes, op.lists.metric, static_cast<int>(op.corpus.rows.view.shape.cols),
                   {op.queries.rows, query, times_query}, {op.corpus.rows, row, times_row});
  };
  const double of_query = ScaleOf(op.queries, query);
  const double of_row = ScaleOf(op.corpus, row);
  if (op.lists.metric != Metric::kCosine) return sum(of_query, of_row).cross;

  const auto sign = [](double x) {
    return std::isfinite(x) && x != 0 ? std::copysign(1., x) : 0 * x;
  };
  PairSums sums = sum(sign(of_query), sign(of_row));
  if (RemedyFor(sums.of_a) != 1 || RemedyFor(sums.of_b) != 1) {
    sums = sum(sign(of_query) * RemedyFor(sums.of_a), sign(of_row) * RemedyFor(sums.of_b));
  }
  if (sums.cross == 0) return 0;
  const double cosine = sums.cross / (std::sqrt(sums.of_a) * std::sqrt(sums.of_b));
  return std::abs(cosine) > 1 ? sign(cosine) : cosine;
}

/// Exact, or an end of i64's range if it is beyond that.
template <class Lanes>
GEMM_COMPILED_ONCE int64_t IntegerMerit(Lanes lanes, const SelectRows& op, int64_t query,
                                        int64_t row) {
  __extension__ using Int128 = __int128;
  const auto load = [](const Tile& tile, const Shape& at) {
    return Int128{LoadElement<int64_t>(tile.view.type, tile.base, tile.view.Index(at))};
  };
  const auto size = [](Int128 x) { return Uint128{static_cast<uint64_t>(x < 0 ? -x : x)}; };
  const bool is_dot = op.lists.metric == Metric::kDot;
  std::array<int64_t, 4> digits{};  // In base 2^32, with their carries left in them.
  for (int64_t col = lanes.index(); col < op.corpus.rows.view.shape.cols; col += Lanes::kCount) {
    const Int128 a = load(op.queries.rows, {0, query, col});
    const Int128 b = load(op.corpus.rows, {0, row, col});
    const Uint128 term = is_dot ? size(a) * size(b) : size(a - b) * size(a - b);
    const int64_t sign = is_dot && (a < 0) == (b < 0) ? 1 : -1;
    for (int i = 0; i < 4; ++i) digits[i] += sign * static_cast<uint32_t>(term >> (32 * i));
  }
  // The lower digits cannot bring a sum back from these bounds.
  const Int128 far = Int128{1} << 70;
  Int128 sum = 0;
  for (int i = 3; i >= 0; --i) {
    sum = (std::clamp(sum, -far, far) * (int64_t{1} << 32)) + lanes.Sum(digits[i]);
  }
  return static_cast<int64_t>(std::clamp<Int128>(sum, INT64_MIN, INT64_MAX));
}

/// The row as a candidate, with its merit rounded to the type of the scores.
template <class Real, class Lanes>
GEMM_HOST_DEVICE EntryOf<Real> Scored(Lanes lanes, const SelectRows& op, int64_t query,
                                      int64_t index) {
  using C = Candidates<Real>;
  const int64_t row = index - op.first_row;
  if constexpr (std::is_same_v<Real, double>) {
    if (HasIntegerScores(op.lists) && op.sums.view.type != ElementType::kI32) {
      return C::Make(C::KeyOf(IntegerMerit(lanes, op, query, row)), index);
    }
  }
  const double merit = Merit(lanes, op, query, row);
  if constexpr (std::is_same_v<Real, double>) {
    // Sums of bytes are exact in f64.
    if (HasIntegerScores(op.lists)) return C::Make(C::KeyOf(static_cast<int64_t>(merit)), index);
    if (op.lists.score_type == ElementType::kF64) return C::Make(C::KeyOf(merit), index);
  }
  return C::Make(C::KeyOf(Real{static_cast<float>(merit)}), index);
}

}  // namespace gemm
