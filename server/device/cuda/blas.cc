#include "server/device/cuda/blas.h"

#include <array>
#include <bit>
#include <span>
#include <vector>

#include "common/arithmetic.h"
#include "common/element.h"
#include "common/text.h"
#include "common/type_rules.h"
#include "common/view_check.h"
#include "server/device/cuda/known_faults.h"

namespace gemm {
namespace {

constexpr size_t kWorkspaceBytes = 32 * kMiB;  // What cuBLAS asks for on Hopper and later.
constexpr size_t kMostCachedCalls = 4096;

cudaDataType_t CudaType(ElementType type) {
  using enum ElementType;
  switch (type) {
    case kF64: return CUDA_R_64F;
    case kF32: return CUDA_R_32F;
    case kF16: return CUDA_R_16F;
    case kBF16: return CUDA_R_16BF;
    case kF8E4M3: return CUDA_R_8F_E4M3;
    case kF8E5M2: return CUDA_R_8F_E5M2;
    case kC128: return CUDA_C_64F;
    case kC64: return CUDA_C_32F;
    case kI8: return CUDA_R_8I;
    case kI32: return CUDA_R_32I;
    case kI64: return CUDA_R_64I;
  }
  Fail(ErrorCode::kInternal, "unknown element type");
}

cublasComputeType_t ComputeType(const Multiply& op) {
  switch (SumType(op.a.view.type)) {
    case ElementType::kF64:
    case ElementType::kC128: return CUBLAS_COMPUTE_64F;
    case ElementType::kI32: return CUBLAS_COMPUTE_32I;
    default: return op.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  }
}

BlasProblem::Matrix Describe(const Tile& tile) {
  const Strided& view = tile.view;
  const int64_t batch_stride = view.shape.batch > 1 ? view.batch_stride : 0;
  // Bases are aligned to 256 bytes, so the offset and the strides decide.
  const auto bytes = static_cast<uint64_t>((view.offset | view.leading_dimension() | batch_stride) *
                                           SizeOf(view.type));
  return {.type = CudaType(view.type),
          .operation = view.layout() == Layout::kRowMajor ? CUBLAS_OP_N : CUBLAS_OP_T,
          .leading_dimension = view.leading_dimension(),
          .batch_stride = batch_stride,
          .alignment = 1U << std::countr_zero(bytes | 256U)};
}

BlasProblem Describe(const Multiply& op) {
  return {.left = Describe(op.b),
          .right = Describe(op.a),
          .result = Describe(op.d),
          .m = op.d.view.shape.cols,
          .n = op.d.view.shape.rows,
          .k = op.a.view.shape.cols,
          .batch = op.d.view.shape.batch,
          .compute = ComputeType(op),
          .scale_type = CudaType(SumType(op.a.view.type))};
}

template <class Setter, class Handle, class Attribute, class Value>
void Set(Setter setter, const Handle& handle, Attribute attribute, Value value) {
  Check(setter(handle.get(), attribute, &value, sizeof value), "setting a cuBLASLt attribute");
}

int32_t Setting(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t which) {
  int32_t value = 0;
  size_t written = 0;
  Check(Cublas().cublasLtMatmulAlgoConfigGetAttribute(&algorithm, which, &value, sizeof value,
                                                      &written),
        "cublasLtMatmulAlgoConfigGetAttribute");
  return value;
}

void Configure(cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t which,
               int32_t value) {
  Check(Cublas().cublasLtMatmulAlgoConfigSetAttribute(&algorithm, which, &value, sizeof value),
        "cublasLtMatmulAlgoConfigSetAttribute");
}

// Narrow types need cuBLASLt, where the algorithm and its reduction can be vetted. For a plain real
// matrix it is merely quicker to launch, since its choice is cached.
bool WantsLt(const Multiply& op) {
  const ElementType type = op.a.view.type;
  const Shape& d = op.d.view.shape;
  return SizeOf(type) < 4 || (!IsComplex(type) && d.batch == 1 && d.rows > 1 && d.cols > 1);
}

// A column's leading dimension of 1 would rule out the kernels for aligned operands. So a matrix
// times a vector becomes the transposed product, whose vectors are rows.
Multiply WithVectorsAsRows(const Multiply& op) {
  const Shape& d = op.d.view.shape;
  if (SizeOf(op.a.view.type) != 2 || d.cols != 1 || d.rows == 1 || op.d.view.row_stride != 1 ||
      op.b.view.row_stride != 1) {
    return op;
  }
  const auto as_row = [](const Tile& column) {
    Tile row = column.Transposed();
    row.view.row_stride = row.view.shape.cols;
    return row;
  };
  Multiply flipped = op;
  flipped.d = as_row(op.d);
  flipped.a = as_row(op.b);
  flipped.b = op.a.Transposed();
  return flipped;
}

LtAlgorithm Describe(const cublasLtMatmulAlgo_t& algorithm) {
  return {.id = Setting(algorithm, CUBLASLT_ALGO_CONFIG_ID),
          .splits_of_k = Setting(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM)};
}

}  // namespace

Blas::Blas(cudaStream_t stream)
    : stream_(stream),
      workspace_(Make<decltype(workspace_)>("cudaMalloc", cudaMalloc, kWorkspaceBytes)),
      cublas_(Make<decltype(cublas_)>("cublasCreate", Cublas().cublasCreate)),
      lt_(Make<decltype(lt_)>("cublasLtCreate", Cublas().cublasLtCreate)) {
  Check(Cublas().cublasSetStream(cublas_.get(), stream),
        "cublasSetStream");  // Resets the workspace.
  Check(Cublas().cublasSetWorkspace(cublas_.get(), workspace_.get(), kWorkspaceBytes),
        "cublasSetWorkspace");
}

void Blas::Run(const Multiply& given) {
  const Multiply op = WithVectorsAsRows(given);
  VisitSumType(op.a.view.type, [&]<class Sum>(Sum) {
    alignas(16) const Sum alpha = ScalarAs<Sum>(op.alpha);  // As cuDoubleComplex is aligned.
    alignas(16) const Sum beta = Convert<Sum>(op.accumulate ? 1 : 0);
    if (WantsLt(op) && RunWithLt(op, &alpha, &beta)) return;
    if (SizeOf(op.a.view.type) >= 4) return RunWithCublas(op, &alpha, &beta);
    // Some versions take some types only one matrix at a time.
    for (int64_t i = 0; i < op.d.view.shape.batch; ++i) {
      Multiply one = op;
      for (Tile* tile : {&one.d, &one.a, &one.b}) {
        *tile = tile->Block({i, 0, 0}, {1, tile->view.shape.rows, tile->view.shape.cols});
      }
      if (!RunWithLt(one, &alpha, &beta)) {
        Fail(ErrorCode::kDeviceFailure, "cuBLASLt has no algorithm for ", op.a.view.type, " ",
             one.a.view.shape, " times ", one.b.view.shape);
      }
    }
  });
}

bool Blas::HasKernel(ElementType type) {
  const auto square = [](ElementType element, Layout layout) {
    return Tile{nullptr, Strided::Packed(element, {1, 128, 128}, layout)};
  };
  const Multiply probe{.d = square(SumType(type), Layout::kRowMajor),
                       .a = square(type, Layout::kRowMajor),
                       .b = square(type, Layout::kColMajor)};
  return Prepare(Describe(probe)).algorithm.has_value();
}

void Blas::RunWithCublas(const Multiply& op, const void* alpha, const void* beta) {
  const BlasProblem p = Describe(op);
  if (p.batch == 1) {
    Check(Cublas().cublasGemmEx_64(cublas_.get(), p.left.operation, p.right.operation, p.m, p.n,
                                   p.k, alpha, op.b.first(), p.left.type, p.left.leading_dimension,
                                   op.a.first(), p.right.type, p.right.leading_dimension, beta,
                                   op.d.first(), p.result.type, p.result.leading_dimension,
                                   p.compute, CUBLAS_GEMM_DEFAULT),
          "cublasGemmEx");
    return;
  }
  Check(Cublas().cublasGemmStridedBatchedEx_64(
            cublas_.get(), p.left.operation, p.right.operation, p.m, p.n, p.k, alpha, op.b.first(),
            p.left.type, p.left.leading_dimension, p.left.batch_stride, op.a.first(), p.right.type,
            p.right.leading_dimension, p.right.batch_stride, beta, op.d.first(), p.result.type,
            p.result.leading_dimension, p.result.batch_stride, p.batch, p.compute,
            CUBLAS_GEMM_DEFAULT),
        "cublasGemmStridedBatchedEx");
}

bool Blas::RunWithLt(const Multiply& op, const void* alpha, const void* beta) {
  const LtCall& call = Prepare(Describe(op));
  if (!call.algorithm) return false;
  Check(Cublas().cublasLtMatmul(lt_.get(), call.description.get(), alpha, op.b.first(),
                                call.left.get(), op.a.first(), call.right.get(), beta, op.d.first(),
                                call.result.get(), op.d.first(), call.result.get(),
                                &*call.algorithm, workspace_.get(), kWorkspaceBytes, stream_),
        "cublasLtMatmul");
  return true;
}

const Blas::LtCall& Blas::Prepare(const BlasProblem& problem) {
  if (const auto known = calls_.find(problem); known != calls_.end()) return known->second;
  if (calls_.size() == kMostCachedCalls) calls_.clear();

  const auto layout_of = [&](const BlasProblem::Matrix& matrix, int64_t rows, int64_t cols) {
    if (matrix.operation == CUBLAS_OP_T) std::swap(rows, cols);
    auto layout = Make<LtLayout>("cublasLtMatrixLayoutCreate", Cublas().cublasLtMatrixLayoutCreate,
                                 matrix.type, static_cast<uint64_t>(rows),
                                 static_cast<uint64_t>(cols), matrix.leading_dimension);
    Set(Cublas().cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<int32_t>(problem.batch));
    Set(Cublas().cublasLtMatrixLayoutSetAttribute, layout,
        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
    return layout;
  };
  LtCall call{.description = Make<decltype(LtCall::description)>(
                  "cublasLtMatmulDescCreate", Cublas().cublasLtMatmulDescCreate, problem.compute,
                  problem.scale_type),
              .left = layout_of(problem.left, problem.m, problem.k),
              .right = layout_of(problem.right, problem.k, problem.n),
              .result = layout_of(problem.result, problem.m, problem.n),
              .algorithm = std::nullopt};
  Set(Cublas().cublasLtMatmulDescSetAttribute, call.description, CUBLASLT_MATMUL_DESC_TRANSA,
      problem.left.operation);
  Set(Cublas().cublasLtMatmulDescSetAttribute, call.description, CUBLASLT_MATMUL_DESC_TRANSB,
      problem.right.operation);
  call.algorithm = ChooseAlgorithm(problem, call);
  return calls_.emplace(problem, std::move(call)).first->second;
}

std::optional<cublasLtMatmulAlgo_t> Blas::ChooseAlgorithm(const BlasProblem& problem,
                                                          const LtCall& call) {
  const auto preference =
      Make<Owned<cublasLtMatmulPreference_t, &CublasLibrary::cublasLtMatmulPreferenceDestroy>>(
          "cublasLtMatmulPreferenceCreate", Cublas().cublasLtMatmulPreferenceCreate);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    Set(Cublas().cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.left.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.right.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.result.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.result.alignment);

  // Partial sums of a split k must stay in the sum type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

  std::array<cublasLtMatmulHeuristicResult_t, 8> results{};
  int found = 0;
  const cublasStatus_t status = Cublas().cublasLtMatmulAlgoGetHeuristic(
      lt_.get(), call.description.get(), call.left.get(), call.right.get(), call.result.get(),
      call.result.get(), preference.get(), results.size(), results.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH) return {};
  Check(status, "cublasLtMatmulAlgoGetHeuristic");
  std::vector<cublasLtMatmulAlgo_t> unsound;
  for (const auto& result : std::span(results).first(static_cast<size_t>(found))) {
    if (result.state != CUBLAS_STATUS_SUCCESS) continue;
    if (!KnownToBeWrong(Describe(result.algo), problem.k)) return result.algo;
    unsound.push_back(result.algo);
  }

  // For a long k in fp8 there may be no others, so one is told to split it evenly.
  for (cublasLtMatmulAlgo_t& algorithm : unsound) {
    const int32_t splits = SoundSplits(Describe(algorithm), problem.k);
    Configure(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, splits);
    if (splits == 1) {
      Configure(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, CUBLASLT_REDUCTION_SCHEME_NONE);
    }
    cublasLtMatmulHeuristicResult_t checked{};
    if (Cublas().cublasLtMatmulAlgoCheck(lt_.get(), call.description.get(), call.left.get(),
                                         call.right.get(), call.result.get(), call.result.get(),
                                         &algorithm, &checked) == CUBLAS_STATUS_SUCCESS &&
        checked.workspaceSize <= kWorkspaceBytes) {
      return algorithm;
    }
  }
  return std::nullopt;
}

}  // namespace gemm
