// The one place that maps layouts and element types to cuBLASLt. All products take that interface,
// since cublasGemmEx chooses its algorithm unseen, and could choose one that is known to be wrong.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>

#include "server/device/cuda/handles.h"
#include "server/device/cuda/known_faults.h"
#include "server/device/operation.h"

namespace gemm {

/// A Multiply as cuBLAS sees it: column-major, so that D's transpose is B's times A's.
struct BlasProblem {
  struct Matrix {
    cudaDataType_t type;
    cublasOperation_t operation;
    int64_t leading_dimension;
    int64_t batch_stride;
    uint32_t alignment;  ///< Bytes, of every matrix in the batch.
    auto operator<=>(const Matrix&) const = default;
  };
  Matrix left;
  Matrix right;
  Matrix result;
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch;
  cublasComputeType_t compute;
  cudaDataType_t scale_type;
  bool scaled;  ///< By a vector along m and one along n.
  auto operator<=>(const BlasProblem&) const = default;
};

/// One stream's cuBLASLt handle and workspace. Not thread-safe.
class Blas {
 public:
  Blas(cudaStream_t stream, Workarounds workarounds);

  /// Queues a product of any operand type but i32 and i64.
  void Run(const Multiply& given);

  /// Whether cuBLASLt multiplies this operand type on this GPU, with scales or without.
  bool HasKernel(ElementType type, bool scaled);

 private:
  using LtLayout = Owned<cublasLtMatrixLayout_t, &CublasLibrary::cublasLtMatrixLayoutDestroy>;
  struct LtCall {
    Owned<cublasLtMatmulDesc_t, &CublasLibrary::cublasLtMatmulDescDestroy> description;
    LtLayout left;
    LtLayout right;
    LtLayout result;
    std::optional<cublasLtMatmulAlgo_t> algorithm;
  };

  static void SetScales(const LtCall& call, const void* left, const void* right);
  const LtCall& Prepare(const BlasProblem& problem);
  std::optional<cublasLtMatmulAlgo_t> ChooseAlgorithm(const BlasProblem& problem,
                                                      const LtCall& call);
  bool MakeSound(cublasLtMatmulAlgo_t& algorithm, int64_t k, const LtCall& call);
  bool TryRun(const Multiply& op, const void* alpha, const void* beta);

  cudaStream_t stream_;
  Workarounds workarounds_;
  Owned<void*, cudaFree> workspace_;
  Owned<cublasLtHandle_t, &CublasLibrary::cublasLtDestroy> lt_;
  std::map<BlasProblem, LtCall> calls_;
};

}  // namespace gemm
