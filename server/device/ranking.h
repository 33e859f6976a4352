// How a search estimates and orders rows. Shared by the CPU's loops and the CUDA kernels.
//
// A row's merit is its score, or minus its distance, so that more is always better. The product
// gives only a ceiling for each merit: an estimate, plus a bound on its error. Rows whose ceilings
// are high enough are then scored from their elements: see scoring.h.
//
// Real is the type of the ceilings: float if the product's sums are f32 or f16, and otherwise
// double.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "common/matrix/element.h"
#include "server/device/operation.h"

// For a function with a branch for each element type. nvcc would take minutes over its copies.
#ifdef __CUDACC__
#define GEMM_COMPILED_ONCE __host__ __device__ __noinline__
#else
#define GEMM_COMPILED_ONCE
#endif

namespace gemm {

__extension__ using Uint128 = unsigned __int128;

/// A candidate is a key for its merit and then its index, as one number. The better of two is the
/// larger, no two are equal, and none is 0.
template <class Real>
struct Candidates {
  using Key = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  using Entry = std::conditional_t<sizeof(Real) == 4, uint64_t, Uint128>;
  using Integer = std::make_signed_t<Key>;
  static constexpr int kKeyBits = 8 * sizeof(Key);
  static constexpr Key kSign = Key{1} << (kKeyBits - 1);

  /// NaN is the worst, and both zeros are one.
  static constexpr Key KeyOf(Real merit) {
    const auto bits = std::bit_cast<Key>(merit + Real{0});
    if (merit != merit) return 0;  // NOLINT(misc-redundant-expression): isnan is not constexpr.
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
  static constexpr Key KeyOf(Integer merit) { return static_cast<Key>(merit) ^ kSign; }

  static constexpr Entry Make(Key key, int64_t index) {
    return ((Entry{key} << 32) | ~static_cast<uint32_t>(index)) << (kKeyBits - 32);
  }
  static constexpr int64_t IndexOf(Entry entry) {
    return ~static_cast<uint32_t>(entry >> (kKeyBits - 32));
  }
  static constexpr Real MeritOf(Entry entry) {
    const auto key = static_cast<Key>(entry >> kKeyBits);
    return std::bit_cast<Real>((key & kSign) != 0 ? key ^ kSign : ~key);
  }
  static constexpr Integer IntegerMeritOf(Entry entry) {
    return static_cast<Integer>(static_cast<Key>(entry >> kKeyBits) ^ kSign);
  }
};

template <class Real>
using EntryOf = Candidates<Real>::Entry;

/// Calls `visit(Real{})`.
template <class Visitor>
constexpr auto VisitRealType(ElementType type, Visitor visit) {
  return type == ElementType::kF64 ? visit(double{}) : visit(float{});
}

/// Calls `visit(Real{}, Sum{})` for a tile of sums.
template <class Visitor>
constexpr auto VisitEstimateTypes(ElementType sums, Visitor visit) {
  if (sums == ElementType::kF16) return visit(float{}, F16{});
  if (sums == ElementType::kF32) return visit(float{}, float{});
  return sums == ElementType::kI32 ? visit(double{}, int32_t{}) : visit(double{}, double{});
}

constexpr bool HasIntegerScores(const Shortlists& lists) {
  return lists.score_type == ElementType::kI32 || lists.score_type == ElementType::kI64;
}

template <class Real>
inline constexpr Real kInfinite = std::numeric_limits<Real>::infinity();

/// With norms in this range no sum overflows, and what underflows is within the error bound.
template <class Real>
constexpr bool IsOrdinary(double norm) {
  const double least = sizeof(Real) == 4 ? 0x1p-48 : 0x1p-480;
  return norm >= least && norm <= 1 / least;
}

/// The bound on an estimate's error, over the product of two norms. It allows for tensor cores,
/// which truncate, and for the roundings of the norms, the scales, the ceiling and the score.
template <class Real>
constexpr Real RelativeError(const SelectRows& op) {
  const ElementType sums = op.sums.view.type;
  const int64_t depth = op.corpus.rows.view.shape.cols;
  int64_t units = sums == ElementType::kI32 ? 0 : depth;
  // In f64, the norms and the scores are as uncertain as the sums.
  if (sums == ElementType::kF64) units += depth;
  // Shrinking rounds a query's smallest elements, by sqrt(depth) / 2 units in all.
  if (sums == ElementType::kF16) units += (depth / 16) + 2;
  const Real epsilon = op.lists.score_type == ElementType::kF32 ? 0x1p-23F : 0x1p-52F;
  return static_cast<Real>(units + 16) * epsilon;
}

/// What one row adds to the ceilings that it is a part of.
template <class Real>
struct RowTerms {
  Real factor = 0;  ///< Of the sums. NaN if they tell nothing.
  Real size = 0;    ///< Of the error.
  Real offset = 0;
  Real most = -kInfinite<Real>;  ///< This one says that its scores are NaN.
};

GEMM_COMPILED_ONCE inline double LoadScale(ElementType type, const std::byte* base, int64_t index) {
  return LoadElement<double>(type, base, index);
}

GEMM_HOST_DEVICE inline double ScaleOf(const SearchSide& side, int64_t row) {
  const auto& [base, view] = side.scales;
  return base != nullptr ? LoadScale(view.type, base, view.Index({0, row, 0})) : side.scale;
}

/// 0 for zeros alone, and NaN if the row has a NaN.
GEMM_HOST_DEVICE inline double& NormIn(const Tile& measures, int64_t row) {
  return reinterpret_cast<double*>(measures.base)[measures.view.Index({0, row, 0})];
}

GEMM_HOST_DEVICE inline uint64_t& HashIn(const Tile& measures, int64_t row) {
  return reinterpret_cast<uint64_t*>(measures.base)[measures.view.Index({0, row, 1})];
}

/// A row of the corpus, to compare others with. Its copies have its score for every query.
struct Original {
  GEMM_HOST_DEVICE static Original At(const SelectRows& op, int64_t row) {
    return {row, HashIn(op.corpus.measures, row), ScaleOf(op.corpus, row)};
  }

  GEMM_HOST_DEVICE bool HasLaterCopyAt(const SelectRows& op, int64_t other) const {
    return other > row && HashIn(op.corpus.measures, other) == hash &&
           ScaleOf(op.corpus, other) == scale;
  }

  int64_t row = INT64_MAX;
  uint64_t hash = 0;
  double scale = 0;
};

GEMM_HOST_DEVICE inline void NoteIfUniform(const SelectRows& op, int64_t group) {
  const Original first = Original::At(op, group * kRowsInGroup);
  const int64_t end = std::min(first.row + kRowsInGroup, op.sums.view.shape.cols);
  int64_t row = first.row + 1;
  while (row < end && first.HasLaterCopyAt(op, row)) ++row;
  op.uniform.base[op.uniform.view.offset + group] = static_cast<std::byte>(row == end);
}

template <class Real>
GEMM_HOST_DEVICE RowTerms<Real> TermsOf(const SelectRows& op, const SearchSide& side, int64_t row) {
  const Metric metric = op.lists.metric;
  const double measured = NormIn(side.measures, row);
  const Real norm = IsOrdinary<Real>(measured) ? static_cast<Real>(measured) : kInfinite<Real>;
  const double given = ScaleOf(side, row);
  const auto scale = static_cast<Real>(given);
  const Real size = (scale < 0 ? -scale : scale) * norm;
  const Real most = metric == Metric::kL2 ? 0 : kInfinite<Real>;
  if (std::isnan(measured) || std::isnan(scale)) return {};
  if (measured == 0 || given == 0) return {.most = most};
  if (!IsOrdinary<Real>(size)) return {std::numeric_limits<Real>::quiet_NaN(), 0, 0, most};
  if (metric == Metric::kCosine) return {(scale < 0 ? -1 : 1) / norm, 1, 0, most};
  const Real offset = metric == Metric::kL2 ? size * size * (1 - RelativeError<Real>(op)) : 0;
  return {scale, size, offset, most};
}

/// The power of two that a row is divided by to shrink it. Its sum with another row is then below
/// that one's norm, and so nearly always within f16's range.
GEMM_HOST_DEVICE inline double ShrinkageFor(double norm) {
  int exponent = 0;
  if (std::isfinite(norm)) std::frexp(norm, &exponent);
  return std::ldexp(1.0, exponent);
}

template <class Real>
GEMM_HOST_DEVICE RowTerms<Real> TermsOfRow(const SelectRows& op, int64_t row) {
  RowTerms<Real> terms = TermsOf<Real>(op, op.corpus, row);
  if (op.sums.view.type == ElementType::kF16) {  // For a sum that is subnormal.
    terms.size += std::abs(terms.factor) * (0x1p-24F / RelativeError<Real>(op));
  }
  return terms;
}

template <class Real>
GEMM_HOST_DEVICE RowTerms<Real> TermsOfQuery(const SelectRows& op, int64_t query) {
  RowTerms<Real> terms = TermsOf<Real>(op, op.queries, query);
  const Real times = op.lists.metric == Metric::kL2 ? 2 : 1;
  if (op.sums.view.type == ElementType::kF16) {
    terms.factor *= static_cast<Real>(ShrinkageFor(NormIn(op.queries.measures, query)));
  }
  terms.factor *= times;
  terms.size *= times * RelativeError<Real>(op);
  return terms;
}

template <class To, class T>
GEMM_HOST_DEVICE To Widen(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, F16>) return __half2float(__ushort_as_half(value.bits()));
  if constexpr (std::is_same_v<T, BF16>) return __uint_as_float(uint32_t{value.bits()} << 16);
#endif
  return Convert<To>(value);
}

/// It is never NaN. It must give the same bits wherever it is used, so the compiler may fuse
/// nothing.
template <class Real, class Sum>
GEMM_HOST_DEVICE Real Ceiling(const RowTerms<Real>& query, const RowTerms<Real>& row, Sum sum) {
  const Real most = query.most < row.most ? query.most : row.most;
  Real estimate = query.factor * (row.factor * Widen<Real>(sum));
  // One that has overflowed, to either side, gives `most`.
  if constexpr (std::is_same_v<Sum, F16>)
    estimate = std::fma(std::abs(estimate), 0x1p-11F, estimate);
  const Real ceiling = estimate + (query.size * row.size) - (query.offset + row.offset);
  return ceiling < most ? ceiling : most;
}

/// Writes one place of a RankRows. False if the score is an integer that its type does not hold.
template <class Real>
GEMM_HOST_DEVICE bool WriteRanked(const RankRows& op, const Shape& at, EntryOf<Real> entry) {
  using C = Candidates<Real>;
  reinterpret_cast<int64_t*>(op.indices.base)[op.indices.view.Index(at)] = C::IndexOf(entry);
  const bool negated = op.lists.metric == Metric::kL2;
  const ElementType type = op.lists.score_type;
  const auto store = [&](auto score) {
    StoreElement(type, op.scores.base, op.scores.view.Index(at), score);
  };
  if (!HasIntegerScores(op.lists)) {
    const Real merit = C::MeritOf(entry);
    const Real score = negated ? 0 - merit : merit;
    store(std::isnan(merit) ? std::numeric_limits<Real>::quiet_NaN() : score);
    return true;
  }
  const int64_t merit = C::IntegerMeritOf(entry);
  const bool in_range = merit != INT64_MIN && merit != INT64_MAX;
  const int64_t score = negated && in_range ? -merit : merit;
  store(score);
  return in_range && (type == ElementType::kI64 || score == static_cast<int32_t>(score));
}

/// The failure of a RankRows that has met such a score.
inline Error ScoreOutOfRange(ElementType type) {
  return {ErrorCode::kNumerical, Cat("a score does not fit in ", type,
                                     "; with a scale of 1, the scores are floating-point")};
}

}  // namespace gemm
