// The norms and the scores of single rows, in f64. Shared by the CPU's loops and the CUDA kernels.
//
// Lanes is the threads that work on one row together: it has kCount, index() and Sum(). The sums
// have one order, so equal rows score equally.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "server/device/ranking.h"

namespace gemm {

inline constexpr int kElementsAtOnce = 8;
using SomeElements = std::array<double, kElementsAtOnce>;

template <class T>
GEMM_HOST_DEVICE double Widen(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, F16>) return __half2float(__ushort_as_half(value.bits()));
  if constexpr (std::is_same_v<T, BF16>) return __uint_as_float(uint32_t{value.bits()} << 16);
#endif
  return Convert<double>(value);
}

/// Those past the row's end are 0.
GEMM_HOST_DEVICE inline SomeElements LoadSome(const Tile& tile, int64_t row, int64_t col) {
  return VisitType(tile.view.type, [&]<class T>(T) {
    SomeElements wide{};
    if constexpr (!kIsComplex<T>) {
      struct alignas(sizeof(T) == 1 ? 8 : 16) Aligned {
        std::array<T, kElementsAtOnce> values;
      };
      const T* first = reinterpret_cast<const T*>(tile.base) + tile.view.Index({0, row, col});
      const int64_t left = tile.view.shape.cols - col;
      if (left >= kElementsAtOnce && tile.view.col_stride == 1 &&
          reinterpret_cast<uintptr_t>(first) % alignof(Aligned) == 0) {
        const Aligned all = *reinterpret_cast<const Aligned*>(first);
        for (int i = 0; i < kElementsAtOnce; ++i) wide[i] = Widen(all.values[i]);
      } else {
        for (int i = 0; i < kElementsAtOnce; ++i) {
          if (i < left) wide[i] = Widen(first[i * tile.view.col_stride]);
        }
      }
    }
    return wide;
  });
}

/// 0 for zeros alone, NaN if the row has a NaN, and infinity for any other that is not ordinary.
template <class Real, class Lanes>
GEMM_HOST_DEVICE Real NormOf(Lanes lanes, const Tile& rows, int64_t row) {
  double squares = 0;
  double sizes = 0;
  for (int64_t col = lanes.index() * kElementsAtOnce; col < rows.view.shape.cols;
       col += Lanes::kCount * kElementsAtOnce) {
    for (const double value : LoadSome(rows, row, col)) {
      squares += value * value;
      sizes += std::abs(value);
    }
  }
  const double norm = std::sqrt(lanes.Sum(squares));
  const bool plain = lanes.Sum(sizes) == 0 || std::isnan(norm) || IsOrdinary<Real>(norm);
  return plain ? static_cast<Real>(norm) : kInfinite<Real>;
}

/// Sums over a query a and a row b, each times a factor. For l2, `cross` is of -(a - b)^2.
struct PairSums {
  double cross = 0;
  double of_query = 0;  ///< These two are for the cosine alone.
  double of_row = 0;
};

template <class Lanes>
GEMM_COMPILED_ONCE PairSums SumPair(Lanes lanes, const SelectRows& op, int64_t query, int64_t row,
                                    double times_query, double times_row) {
  const Metric metric = op.lists.metric;
  const Tile queries = op.queries.rows;
  const Tile corpus = op.corpus.rows;
  const bool scaled = times_query != 1 || times_row != 1;
  PairSums sums;
  for (int64_t col = lanes.index() * kElementsAtOnce; col < corpus.view.shape.cols;
       col += Lanes::kCount * kElementsAtOnce) {
    SomeElements a = LoadSome(queries, query, col);
    SomeElements b = LoadSome(corpus, row, col);
    const auto for_each = [](auto body) {
      for (int i = 0; i < kElementsAtOnce; ++i) body(i);
    };
    if (scaled) {
      for_each([&](int i) {
        if (col + i < corpus.view.shape.cols) a[i] *= times_query, b[i] *= times_row;
      });
    }
    if (metric == Metric::kL2) {
      for_each([&](int i) { sums.cross -= (a[i] - b[i]) * (a[i] - b[i]); });
      continue;
    }
    for_each([&](int i) { sums.cross += a[i] * b[i]; });
    if (metric == Metric::kDot) continue;
    for_each([&](int i) { sums.of_query += a[i] * a[i], sums.of_row += b[i] * b[i]; });
  }
  if (metric != Metric::kCosine) return {lanes.Sum(sums.cross)};
  return {lanes.Sum(sums.cross), lanes.Sum(sums.of_query), lanes.Sum(sums.of_row)};
}

template <class Lanes>
GEMM_HOST_DEVICE double Merit(Lanes lanes, const SelectRows& op, int64_t query, int64_t row) {
  const double of_query = ScaleOf(op.queries, query);
  const double of_row = ScaleOf(op.corpus, row);
  if (op.lists.metric != Metric::kCosine) {
    return SumPair(lanes, op, query, row, of_query, of_row).cross;
  }
  const auto sign = [](double x) {
    return std::isfinite(x) && x != 0 ? std::copysign(1., x) : 0 * x;
  };
  PairSums sums = SumPair(lanes, op, query, row, sign(of_query), sign(of_row));
  // If a sum of squares is near an end of f64's range, a power of two brings it back.
  const auto remedy = [](double squares) {
    if (squares < 0x1p-900) return 0x1p600;
    return squares > 0x1p900 ? 0x1p-600 : 1;
  };
  if (remedy(sums.of_query) != 1 || remedy(sums.of_row) != 1) {
    sums = SumPair(lanes, op, query, row, sign(of_query) * remedy(sums.of_query),
                   sign(of_row) * remedy(sums.of_row));
  }
  if (sums.cross == 0) return 0;
  const double cosine = sums.cross / (std::sqrt(sums.of_query) * std::sqrt(sums.of_row));
  return std::abs(cosine) > 1 ? sign(cosine) : cosine;
}

/// Exact, or an end of i64's range if it is beyond that. `rough`, from Merit, tells which.
template <class Lanes>
GEMM_COMPILED_ONCE int64_t IntegerMerit(Lanes lanes, const SelectRows& op, int64_t query,
                                        int64_t row, double rough) {
  if (op.sums.view.type == ElementType::kI32) return static_cast<int64_t>(rough);  // Of bytes.
  const auto load = [](const Tile& tile, const Shape& at) {
    return static_cast<uint64_t>(
        LoadElement<int64_t>(tile.view.type, tile.base, tile.view.Index(at)));
  };
  uint64_t sum = 0;
  for (int64_t col = lanes.index(); col < op.corpus.rows.view.shape.cols; col += Lanes::kCount) {
    const uint64_t a = load(op.queries.rows, {0, query, col});
    const uint64_t b = load(op.corpus.rows, {0, row, col});
    sum += op.lists.metric == Metric::kDot ? a * b : (a - b) * (b - a);
  }
  const auto wrapped = static_cast<int64_t>(lanes.Sum(sum));
  if (std::abs(rough - static_cast<double>(wrapped)) < 0x1p62) return wrapped;
  return rough > 0 ? INT64_MAX : INT64_MIN;
}

/// The row as a candidate, with its merit rounded to the type of the scores.
template <class Real, class Lanes>
GEMM_HOST_DEVICE EntryOf<Real> Scored(Lanes lanes, const SelectRows& op, int64_t query,
                                      int64_t index) {
  using C = Candidates<Real>;
  const int64_t row = index - op.first_row;
  const double merit = Merit(lanes, op, query, row);
  if constexpr (std::is_same_v<Real, double>) {
    if (HasIntegerScores(op.lists)) {
      return C::Make(C::KeyOf(IntegerMerit(lanes, op, query, row, merit)), index);
    }
    if (op.lists.score_type == ElementType::kF64) return C::Make(C::KeyOf(merit), index);
  }
  return C::Make(C::KeyOf(Real{static_cast<float>(merit)}), index);
}

}  // namespace gemm
