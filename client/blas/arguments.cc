#include "client/blas/arguments.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" {
[[gnu::weak]] void xerbla_(const char* routine, const int64_t* position, size_t routine_length);
[[gnu::weak]] void cblas_xerbla(int64_t position, const char* routine, const char* format, ...);
}

namespace gemm::blas {
namespace {

int FortranPosition(const Call& call) {
  const auto least = [&](Op op, int64_t rows, int64_t cols) {
    return std::max<int64_t>(1,
                             (call.order == Order::kColMajor) == (op == Op::kNone) ? rows : cols);
  };
  if (call.op_a == Op::kInvalid) return 1;
  if (call.op_b == Op::kInvalid) return 2;
  if (call.m < 0) return 3;
  if (call.n < 0) return 4;
  if (call.k < 0) return 5;
  if (call.lda < least(call.op_a, call.m, call.k)) return 8;
  if (call.ldb < least(call.op_b, call.k, call.n)) return 10;
  if (call.ldc < least(Op::kNone, call.m, call.n)) return 13;
  return 0;
}

char LetterOf(ElementType type) {
  switch (type) {
    case ElementType::kF32: return 's';
    case ElementType::kF64: return 'd';
    case ElementType::kC64: return 'c';
    default: return 'z';
  }
}

}  // namespace

int FirstBadArgument(const Call& call, Interface interface) {
  if (call.order == Order::kInvalid) return 1;
  const int position = FortranPosition(call);
  return position != 0 && interface == Interface::kCblas ? position + 1 : position;
}

void ReportBadArgument(const Call& call, Interface interface, int position) {
  const char letter = LetterOf(call.type);
  std::array<char, 16> name{};
  if (interface == Interface::kFortran) {
    std::snprintf(name.data(), name.size(), "%cGEMM ", std::toupper(letter));
    const int64_t wide = position;  // Its first half is the same number in 32 bits.
    if (xerbla_ != nullptr) {
      xerbla_(name.data(), &wide, std::strlen(name.data()));
      return;
    }
  } else {
    std::snprintf(name.data(), name.size(), "cblas_%cgemm", letter);
    if (cblas_xerbla != nullptr) {
      cblas_xerbla(position, name.data(), "");
      return;
    }
  }
  std::fprintf(stderr, "gemm_blas: parameter number %d of %cgemm had an illegal value\n", position,
               letter);
  std::exit(2);
}

}  // namespace gemm::blas
