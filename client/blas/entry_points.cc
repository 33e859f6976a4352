// The names that libgemm_blas.so takes over. It is loaded into every child of the program too, so
// it uses the C library alone: no exceptions, and nothing that needs a constructor.
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "client/blas/arguments.h"
#include "client/blas/offload.h"
#include "client/blas/own_blas.h"

namespace gemm::blas {
namespace {

// Some BLAS builds give the plain names 64-bit integers. Their low halves are read, and what is
// passed on is passed on whole.
static_assert(std::endian::native == std::endian::little && sizeof(void*) == 8);

// The reference's CBLAS calls its Fortran routine, and so comes here a second time.
thread_local bool inside_own_blas = false;

// `pass_on` calls the routine that it is given with the program's arguments.
template <class PassOn>
void Serve(const Call& call, Interface interface, void* own, PassOn pass_on) {
  const int bad = FirstBadArgument(call, interface);
  if (own == nullptr) {
    bad != 0 ? ReportBadArgument(call, interface, bad) : OffloadOrExit(call);
  } else if (bad != 0 || inside_own_blas) {
    pass_on(own);  // Its xerbla may never return.
  } else if (!Offload(call)) {
    inside_own_blas = true;
    pass_on(own);
    inside_own_blas = false;
  }
}

Op OpOfLetter(char letter) {
  switch (letter | 0x20) {
    case 'n': return Op::kNone;
    case 't': return Op::kTranspose;
    case 'c': return Op::kConjugateTranspose;
    default: return Op::kInvalid;
  }
}

// The numbers are those of cblas.h.
Op OpOfNumber(int number) {
  switch (number) {
    case 111: return Op::kNone;
    case 112: return Op::kTranspose;
    case 113: return Op::kConjugateTranspose;
    default: return Op::kInvalid;
  }
}

Order OrderOfNumber(int number) {
  switch (number) {
    case 101: return Order::kRowMajor;
    case 102: return Order::kColMajor;
    default: return Order::kInvalid;
  }
}

// CBLAS takes a real factor by value, and a complex one by its address.
template <class Factor>
const void* AddressOf(const Factor& factor) {
  if constexpr (std::is_pointer_v<Factor>) {
    return factor;
  } else {
    return &factor;
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses,misc-use-internal-linkage): they paste names and types.

// A Fortran caller appends the lengths of its two strings.
#define GEMM_FORTRAN(symbol, type, Int)                                                          \
  extern "C" [[gnu::visibility("default")]] void symbol(                                         \
      const char* trans_a, const char* trans_b, const Int* m, const Int* n, const Int* k,        \
      const void* alpha, const void* a, const Int* lda, const void* b, const Int* ldb,           \
      const void* beta, void* c, const Int* ldc) {                                               \
    static constinit OwnRoutine own(#symbol);                                                    \
    Serve({ElementType::type, Order::kColMajor, OpOfLetter(*trans_a), OpOfLetter(*trans_b), *m,  \
           *n, *k, alpha, a, *lda, b, *ldb, beta, c, *ldc},                                      \
          Interface::kFortran, own.For(__builtin_return_address(0)), [&](void* routine) {        \
            [&](auto... all) { reinterpret_cast<void (*)(decltype(all)...)>(routine)(all...); }( \
                trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, size_t{1},       \
                size_t{1});                                                                      \
          });                                                                                    \
  }

#define GEMM_CBLAS(symbol, type, Factor, Int)                                                      \
  extern "C" [[gnu::visibility("default")]] void symbol(                                           \
      int order, int trans_a, int trans_b, int64_t m, int64_t n, int64_t k, Factor alpha,          \
      const void* a, int64_t lda, const void* b, int64_t ldb, Factor beta, void* c, int64_t ldc) { \
    static constinit OwnRoutine own(#symbol);                                                      \
    Serve({ElementType::type, OrderOfNumber(order), OpOfNumber(trans_a), OpOfNumber(trans_b),      \
           Int(m), Int(n), Int(k), AddressOf(alpha), a, Int(lda), b, Int(ldb), AddressOf(beta), c, \
           Int(ldc)},                                                                              \
          Interface::kCblas, own.For(__builtin_return_address(0)), [&](void* routine) {            \
            reinterpret_cast<decltype(&symbol)>(routine)(order, trans_a, trans_b, m, n, k, alpha,  \
                                                         a, lda, b, ldb, beta, c, ldc);            \
          });                                                                                      \
  }

// "64_" ends OpenBLAS's names with 64-bit integers, and "_64" those of the reference and of MKL.
// "scipy_" begins those in NumPy's and SciPy's wheels.
#define GEMM_ALL_NAMES(x, type, Factor)                    \
  GEMM_FORTRAN(x##gemm, type, int32_t)                     \
  GEMM_FORTRAN(x##gemm_, type, int32_t)                    \
  GEMM_FORTRAN(x##gemm_64, type, int64_t)                  \
  GEMM_FORTRAN(x##gemm_64_, type, int64_t)                 \
  GEMM_FORTRAN(scipy_##x##gemm_, type, int32_t)            \
  GEMM_FORTRAN(scipy_##x##gemm_64_, type, int64_t)         \
  GEMM_CBLAS(cblas_##x##gemm, type, Factor, int32_t)       \
  GEMM_CBLAS(cblas_##x##gemm_64, type, Factor, int64_t)    \
  GEMM_CBLAS(cblas_##x##gemm64_, type, Factor, int64_t)    \
  GEMM_CBLAS(scipy_cblas_##x##gemm, type, Factor, int32_t) \
  GEMM_CBLAS(scipy_cblas_##x##gemm64_, type, Factor, int64_t)

GEMM_ALL_NAMES(s, kF32, float)
GEMM_ALL_NAMES(d, kF64, double)
GEMM_ALL_NAMES(c, kC64, const void*)
GEMM_ALL_NAMES(z, kC128, const void*)

// NOLINTEND(bugprone-macro-parentheses,misc-use-internal-linkage)

}  // namespace gemm::blas
