// The operations other than the product: the rest of level-3 BLAS, and LAPACK's.
#pragma once

namespace gemm {

/// Each comment gives the inputs, and then the outputs. They are defined as in the BLAS and LAPACK,
/// but an input never changes. Outputs are column-major, vectors are columns, and pivots are i64
/// and count from 1. Values are only ever appended.
enum class Routine {
  // As in numpy.linalg.
  kSolve,     ///< A, B: X.
  kInverse,   ///< A: its inverse.
  kCholesky,  ///< A: its factor (potrf).
  kQr,        ///< A: Q, R.
  kEigh,      ///< A: the eigenvalues in ascending order, the eigenvectors.
  kSvd,       ///< A: U, the singular values in descending order, V conjugated and transposed.
  /// A, B: X, the squared norm of each column of Z, the rank, A's singular values, Z. Z is the part
  /// of B outside A's range if A is tall and has full rank, as gelsd leaves it below X.
  kLstsq,

  // Level-3 BLAS. C may be left out.
  kSyrk,   ///< A, C: C.
  kHerk,   ///< A, C: C.
  kSyr2k,  ///< A, B, C: C.
  kHer2k,  ///< A, B, C: C.
  kSymm,   ///< A, B, C: C.
  kHemm,   ///< A, B, C: C.
  kGemmt,  ///< A, B, C: C.
  kTrmm,   ///< A, B: B.
  kTrsm,   ///< A, B: X.

  // LAPACK.
  kGetrf,  ///< A: LU, pivots.
  kGetrs,  ///< LU, pivots, B: X.
  kGesv,   ///< A, B: LU, pivots, X.
  kGetri,  ///< LU, pivots: the inverse.
  kPotrs,  ///< A's factor, B: X.
  kPosv,   ///< A, B: A's factor, X.
  kPotri,  ///< A's factor: A's inverse.
  kTrtrs,  ///< A, B: X.
  kTrtri,  ///< A: its inverse.
  kGeqrf,  ///< A: R and the reflectors, tau.
  kOrgqr,  ///< The reflectors, tau: Q. There is one column of reflectors for each tau.
  kOrmqr,  ///< The reflectors, tau, C: C. Likewise.
};

enum class Triangle { kLower, kUpper };
enum class Side { kLeft, kRight };
enum class Transpose { kNone, kTranspose, kConjugateTranspose };

}  // namespace gemm
