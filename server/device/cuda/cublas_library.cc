#include "server/device/cuda/cublas_library.h"

namespace gemm {

const CublasLibrary& Cublas() {
  static const CublasLibrary kLibrary;
  return kLibrary;
}

}  // namespace gemm
