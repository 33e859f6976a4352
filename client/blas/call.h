// A call of ?gemm, as the preloaded library hands it to the sender.
#pragma once

#include <array>
#include <cstdint>

#include "gemm/element_type.h"

namespace gemm::blas {

enum class Order { kRowMajor, kColMajor, kInvalid };
enum class Op { kNone, kTranspose, kConjugateTranspose, kInvalid };

struct Call {
  ElementType type;
  Order order;
  Op op_a;
  Op op_b;
  int64_t m;
  int64_t n;
  int64_t k;
  const void* alpha;
  const void* a;
  int64_t lda;
  const void* b;
  int64_t ldb;
  const void* beta;
  void* c;
  int64_t ldc;
};

enum class Outcome {
  kExact,     ///< C has the result, and nothing was rounded.
  kRounded,   ///< C has the result, which may have been rounded.
  kMayRaise,  ///< Not sent: only the program's own BLAS can set the flags for such values.
  kTooLarge,  ///< Another call may well be served.
  kFailed,
};

using Cause = std::array<char, 512>;

/// The sender's entry point, for a call whose arguments are valid. Unless C has the result, it is
/// as it was; but with a beta of 0, for which no BLAS reads C, a failure may leave part of the
/// result in it. `cause` is set for kTooLarge and kFailed. Without `has_own_blas`, the values are
/// not looked at, and a result is kRounded.
extern "C" Outcome GemmBlasSend(const Call& call, bool has_own_blas, Cause& cause) noexcept;

}  // namespace gemm::blas
