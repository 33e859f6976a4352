// It needs no library, since the drop-in BLAS uses it for every call.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gemm/routine.h"

namespace gemm {

struct RoutineSize {
  int64_t a_rows = 0;  ///< Of the first input.
  int64_t a_cols = 0;
  int64_t rows = 0;  ///< Of B, C or X; or of Q, or of the larger of U and V, if that is computed.
  int64_t cols = 0;
};

/// The operations that LAPACK takes, to the leading order, on real numbers. Complex ones take four
/// times as many. It rounds nothing below 2^53, and so sets no floating-point flag.
constexpr double FlopsOf(Routine routine, const RoutineSize& size) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double p = real(std::max(size.a_rows, size.a_cols));
  const double q = real(std::min(size.a_rows, size.a_cols));
  const double rows = real(size.rows);
  const double other = rows * real(size.cols);
  const double third = real(static_cast<int64_t>(std::min(q * q * q, 0x1p62)) / 3);
  const double lu = (p * q * q) - third;
  const auto reflect = [&](double vectors) { return 2 * q * ((2 * p) - q) * vectors; };
  using enum Routine;
  switch (routine) {
    case kSyrk:
    case kHerk:
    case kGemmt: return p * q * rows;
    case kSyr2k:
    case kHer2k: return 2 * p * q * rows;
    case kTrmm:
    case kTrsm:
    case kTrtrs: return p * other;
    case kSymm:
    case kHemm:
    case kGetrs:
    case kPotrs: return 2 * p * other;
    case kGetrf:
    case kGesv:
    case kSolve: return lu + (2 * p * other);
    case kCholesky:
    case kPosv:
    case kTrtri: return third + (2 * p * other);
    case kPotri: return 2 * third;
    case kGetri: return 4 * third;
    case kInverse: return 6 * third;
    case kGeqrf: return 2 * lu;
    case kOrgqr: return reflect(real(size.cols)) - (2 * lu);
    case kOrmqr: return reflect(size.rows == size.a_rows ? real(size.cols) : rows);
    case kQr: return std::max(2 * lu, reflect(real(size.cols)));
    case kEigh: return (other > 0 ? 14 : 4) * third;
    case kSvd: return (2 * lu) + (4 * third) + (other > 0 ? (4 * other * q) + (20 * third) : 0);
    case kLstsq: return (2 * lu) + (4 * third) + (4 * other * q);
  }
  return 0;
}

}  // namespace gemm
