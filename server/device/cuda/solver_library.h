// What the routines use of cuBLAS and cuSOLVER. Each is loaded when it is first needed.
#pragma once

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <tuple>

#include "server/device/cuda/shared_library.h"

// A function in its forms for f32, f64, c64 and c128. cuBLAS's names are macros for others.
// NOLINTBEGIN(bugprone-macro-parentheses): they paste names.
#define GEMM_TEXT_OF(name) #name
#define GEMM_FOUND(name) reinterpret_cast<decltype(&::name)>(Find(GEMM_TEXT_OF(name)))
#define GEMM_FORMS(member, prefix, real, complex)                              \
  std::tuple<decltype(&::prefix##S##real), decltype(&::prefix##D##real),       \
             decltype(&::prefix##C##complex), decltype(&::prefix##Z##complex)> \
      member = {GEMM_FOUND(prefix##S##real), GEMM_FOUND(prefix##D##real),      \
                GEMM_FOUND(prefix##C##complex), GEMM_FOUND(prefix##Z##complex)}
// NOLINTEND(bugprone-macro-parentheses)

namespace gemm {

struct Level3Library : SharedLibrary {
  Level3Library() : SharedLibrary("cuBLAS", Cat("libcublas.so.", CUBLAS_VER_MAJOR)) {}

  GEMM_LOADED(cublasCreate_v2);
  GEMM_LOADED(cublasDestroy_v2);
  GEMM_LOADED(cublasSetStream_v2);
  GEMM_FORMS(gemm, cublas, gemm, gemm);
  GEMM_FORMS(syrk, cublas, syrk, syrk);
  GEMM_FORMS(herk, cublas, syrk, herk);
  GEMM_FORMS(syr2k, cublas, syr2k, syr2k);
  GEMM_FORMS(her2k, cublas, syr2k, her2k);
  GEMM_FORMS(symm, cublas, symm, symm);
  GEMM_FORMS(hemm, cublas, symm, hemm);
  GEMM_FORMS(trmm, cublas, trmm, trmm);
  GEMM_FORMS(trsm, cublas, trsm, trsm);
};

struct SolverLibrary : SharedLibrary {
  SolverLibrary() : SharedLibrary("cuSOLVER", Cat("libcusolver.so.", CUSOLVER_VER_MAJOR)) {}

  GEMM_LOADED(cusolverDnCreate);
  GEMM_LOADED(cusolverDnDestroy);
  GEMM_LOADED(cusolverDnSetStream);
  GEMM_LOADED(cusolverDnCreateParams);
  GEMM_LOADED(cusolverDnDestroyParams);
  GEMM_LOADED(cusolverDnXgetrf);
  GEMM_LOADED(cusolverDnXgetrf_bufferSize);
  GEMM_LOADED(cusolverDnXgetrs);
  GEMM_LOADED(cusolverDnXpotrf);
  GEMM_LOADED(cusolverDnXpotrf_bufferSize);
  GEMM_LOADED(cusolverDnXgeqrf);
  GEMM_LOADED(cusolverDnXgeqrf_bufferSize);
  GEMM_LOADED(cusolverDnXsyevd);
  GEMM_LOADED(cusolverDnXsyevd_bufferSize);
  GEMM_LOADED(cusolverDnXgesvd);
  GEMM_LOADED(cusolverDnXgesvd_bufferSize);
  GEMM_LOADED(cusolverDnXgesvdp);
  GEMM_LOADED(cusolverDnXgesvdp_bufferSize);
  GEMM_FORMS(orgqr, cusolverDn, orgqr, ungqr);
  GEMM_FORMS(orgqr_size, cusolverDn, orgqr_bufferSize, ungqr_bufferSize);
  GEMM_FORMS(ormqr, cusolverDn, ormqr, unmqr);
  GEMM_FORMS(ormqr_size, cusolverDn, ormqr_bufferSize, unmqr_bufferSize);
};

}  // namespace gemm
