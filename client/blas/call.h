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

/// Why the daemon did not serve a call.
struct Refusal {
  bool this_call_alone = false;  ///< Another may well be served.
  std::array<char, 512> message{};
};

/// The sender's entry point, for a call whose arguments are valid. If it returns false, C is as it
/// was.
extern "C" bool GemmBlasSend(const Call& call, Refusal& refusal) noexcept;

}  // namespace gemm::blas
