#include "server/device/cuda/handles.h"

#include <spdlog/spdlog.h>

#include <atomic>

#include "common/base/text.h"

namespace gemm {

void Check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, or the next kernel launch on this thread would take the blame.
  Fail(status == cudaErrorMemoryAllocation ? ErrorCode::kOverloaded : ErrorCode::kDeviceFailure,
       call, " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

void Check(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  // cuBLAS has one status for all sticky errors. CUDA names the cause, in answer to any call.
  Check(cudaStreamQuery(cudaStreamPerThread), call);
  cudaGetLastError();
  Fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::kOverloaded : ErrorCode::kDeviceFailure,
       call, " failed: ", Cublas().cublasLtGetStatusString(status), " (",
       Cublas().cublasLtGetStatusName(status), ")");
}

void CheckRelease(cudaError_t status) noexcept {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  // After a sticky error, every release fails in the same way.
  static std::atomic<cudaError_t> last = cudaSuccess;
  if (last.exchange(status) == status) return;
  spdlog::error("releasing a CUDA resource failed: {}", cudaGetErrorString(status));
}

// NOLINTNEXTLINE(bugprone-exception-escape): cuBLAS was loaded to make the resource.
void CheckRelease(cublasStatus_t status) noexcept {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  spdlog::error("releasing a cuBLAS resource failed: {}", Cublas().cublasLtGetStatusString(status));
}

}  // namespace gemm
