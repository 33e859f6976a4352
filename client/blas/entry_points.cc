// The names that libgemm_blas.so takes over. It is loaded into every child of the program too, so
// it uses the C library alone: no exceptions, and nothing that needs a constructor.
#include <cstdarg>

#include "client/blas/jump.h"
#include "client/blas/offload.h"
#include "client/blas/own_blas.h"

namespace gemm::blas {

// NOLINTBEGIN(bugprone-macro-parentheses,misc-use-internal-linkage,modernize-avoid-variadic-functions)

#define GEMM_ROUTINE(symbol, name, interface)                                                  \
  extern "C" {                                                                                 \
  [[gnu::used]] constinit OwnRoutine own_##symbol(#symbol, Form::Of(#name));                   \
  [[gnu::used]] Word serve_##symbol(double alpha, double beta, Word first, ...) {              \
    va_list rest;                                                                              \
    va_start(rest, first);                                                                     \
    const Word result = Serve(own_##symbol, Interface::interface, __builtin_return_address(0), \
                              {alpha, beta}, first, rest);                                     \
    va_end(rest);                                                                              \
    return result;                                                                             \
  }                                                                                            \
  }                                                                                            \
  GEMM_EXPORT(symbol, own_##symbol, serve_##symbol)

// These are the likeliest names for a program's own function, which only a jump can reach.
#ifdef __x86_64__
#define GEMM_UNDECORATED(symbol, name) GEMM_ROUTINE(symbol, name, kFortran)
#else
#define GEMM_UNDECORATED(symbol, name)
#endif

// "64_" ends OpenBLAS's names with 64-bit integers, and "_64" those of the reference and of MKL.
// "scipy_" begins those in NumPy's and SciPy's wheels.
#define GEMM_FORTRAN_NAMES(name)                \
  GEMM_UNDECORATED(name, name)                  \
  GEMM_UNDECORATED(name##_64, name)             \
  GEMM_ROUTINE(name##_, name, kFortran)         \
  GEMM_ROUTINE(name##_64_, name, kFortran)      \
  GEMM_ROUTINE(scipy_##name##_, name, kFortran) \
  GEMM_ROUTINE(scipy_##name##_64_, name, kFortran)

#define GEMM_BLAS_NAMES(name)                    \
  GEMM_FORTRAN_NAMES(name)                       \
  GEMM_ROUTINE(cblas_##name, name, kCblas)       \
  GEMM_ROUTINE(cblas_##name##_64, name, kCblas)  \
  GEMM_ROUTINE(cblas_##name##64_, name, kCblas)  \
  GEMM_ROUTINE(scipy_cblas_##name, name, kCblas) \
  GEMM_ROUTINE(scipy_cblas_##name##64_, name, kCblas)

#define GEMM_COMPLEX_BLAS(stem) GEMM_BLAS_NAMES(c##stem) GEMM_BLAS_NAMES(z##stem)
#define GEMM_BLAS(stem) GEMM_BLAS_NAMES(s##stem) GEMM_BLAS_NAMES(d##stem) GEMM_COMPLEX_BLAS(stem)
#define GEMM_LAPACK(real, complex) \
  GEMM_FORTRAN_NAMES(s##real)      \
  GEMM_FORTRAN_NAMES(d##real) GEMM_FORTRAN_NAMES(c##complex) GEMM_FORTRAN_NAMES(z##complex)

GEMM_BLAS(gemm)
GEMM_BLAS(gemmt)
GEMM_BLAS(syrk)
GEMM_BLAS(syr2k)
GEMM_BLAS(symm)
GEMM_BLAS(trmm)
GEMM_BLAS(trsm)
GEMM_COMPLEX_BLAS(herk)
GEMM_COMPLEX_BLAS(her2k)
GEMM_COMPLEX_BLAS(hemm)
GEMM_LAPACK(getrf, getrf)
GEMM_LAPACK(getrs, getrs)
GEMM_LAPACK(gesv, gesv)
GEMM_LAPACK(getri, getri)
GEMM_LAPACK(potrf, potrf)
GEMM_LAPACK(potrs, potrs)
GEMM_LAPACK(posv, posv)
GEMM_LAPACK(potri, potri)
GEMM_LAPACK(trtrs, trtrs)
GEMM_LAPACK(trtri, trtri)
GEMM_LAPACK(geqrf, geqrf)
GEMM_LAPACK(orgqr, ungqr)
GEMM_LAPACK(ormqr, unmqr)
GEMM_LAPACK(syev, heev)
GEMM_LAPACK(syevd, heevd)
GEMM_LAPACK(syevr, heevr)
GEMM_LAPACK(gesvd, gesvd)
GEMM_LAPACK(gesdd, gesdd)
GEMM_LAPACK(gelsd, gelsd)

// NOLINTEND(bugprone-macro-parentheses,misc-use-internal-linkage,modernize-avoid-variadic-functions)

}  // namespace gemm::blas
