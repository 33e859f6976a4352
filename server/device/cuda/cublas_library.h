#pragma once

#include <cublasLt.h>

#include "server/device/cuda/shared_library.h"

namespace gemm {

struct CublasLibrary : SharedLibrary {
  CublasLibrary() : SharedLibrary("cuBLAS", Cat("libcublasLt.so.", CUBLAS_VER_MAJOR)) {}

  GEMM_LOADED(cublasLtCreate);
  GEMM_LOADED(cublasLtDestroy);
  GEMM_LOADED(cublasLtGetStatusName);
  GEMM_LOADED(cublasLtGetStatusString);
  GEMM_LOADED(cublasLtGetVersion);
  GEMM_LOADED(cublasLtMatmul);
  GEMM_LOADED(cublasLtMatmulAlgoCheck);
  GEMM_LOADED(cublasLtMatmulAlgoConfigGetAttribute);
  GEMM_LOADED(cublasLtMatmulAlgoConfigSetAttribute);
  GEMM_LOADED(cublasLtMatmulAlgoGetHeuristic);
  GEMM_LOADED(cublasLtMatmulDescCreate);
  GEMM_LOADED(cublasLtMatmulDescDestroy);
  GEMM_LOADED(cublasLtMatmulDescSetAttribute);
  GEMM_LOADED(cublasLtMatmulPreferenceCreate);
  GEMM_LOADED(cublasLtMatmulPreferenceDestroy);
  GEMM_LOADED(cublasLtMatmulPreferenceSetAttribute);
  GEMM_LOADED(cublasLtMatrixLayoutCreate);
  GEMM_LOADED(cublasLtMatrixLayoutDestroy);
  GEMM_LOADED(cublasLtMatrixLayoutSetAttribute);
};

/// Throws kDeviceFailure, with the loader's reason, if it cannot be loaded.
inline const CublasLibrary& Cublas() { return Loaded<CublasLibrary>(); }

}  // namespace gemm
