#include "server/device/cuda/blas.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

constexpr size_t kWorkspaceBytes = 32 * kMiB;  // What cuBLAS asks for on Hopper and later.
constexpr size_t kMostCachedCalls = 4096;
constexpr std::array<uint16_t, 3> kSmallClusters = {
    CUBLASLT_CLUSTER_SHAPE_2x1x1, CUBLASLT_CLUSTER_SHAPE_1x2x1, CUBLASLT_CLUSTER_SHAPE_1x1x1};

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
          .scale_type = CudaType(SumType(op.a.view.type)),
          .scaled = static_cast<bool>(op.scale_a)};
}

template <class Setter, class Handle, class Attribute, class Value>
void Set(Setter setter, const Handle& handle, Attribute attribute, Value value) {
  Check(setter(handle.get(), attribute, static_cast<const void*>(&value), sizeof value),
        "setting a cuBLASLt attribute");
}

template <class Value>
Value Setting(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t which) {
  Value value = 0;
  size_t written = 0;
  Check(Cublas().cublasLtMatmulAlgoConfigGetAttribute(&algorithm, which, &value, sizeof value,
                                                      &written),
        "cublasLtMatmulAlgoConfigGetAttribute");
  return value;
}

template <class Value>
void Configure(cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t which,
               Value value) {
  Check(Cublas().cublasLtMatmulAlgoConfigSetAttribute(&algorithm, which, &value, sizeof value),
        "cublasLtMatmulAlgoConfigSetAttribute");
}

// Whether the matrices of a batch are one and the same, or reach into each other's span.
bool SharesMemory(const Strided& view) {
  const Strided first = view.Block({}, {1, view.shape.rows, view.shape.cols});
  return view.shape.batch > 1 && view.batch_stride < first.End() - first.offset;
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
  const auto cluster = Setting<uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID);
  return {.id = Setting<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID),
          .splits_of_k = Setting<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM),
          .small_cluster = std::ranges::count(kSmallClusters, cluster) > 0};
}

}  // namespace

Blas::Blas(cudaStream_t stream, Workarounds workarounds)
    : stream_(stream),
      workarounds_(std::move(workarounds)),
      workspace_(Make<decltype(workspace_)>("cudaMalloc", cudaMalloc, kWorkspaceBytes)),
      lt_(Make<decltype(lt_)>("cublasLtCreate", Cublas().cublasLtCreate)) {}

void Blas::Run(const Multiply& given) {
  const Multiply op = WithVectorsAsRows(given);
  VisitSumType(op.a.view.type, [&]<class Sum>(Sum) {
    alignas(16) const Sum alpha = ScalarAs<Sum>(op.alpha);  // As cuDoubleComplex is aligned.
    alignas(16) const Sum beta = Convert<Sum>(op.accumulate ? 1 : 0);
    const bool splits =
        workarounds_.splits_shared_batches && (SharesMemory(op.a.view) || SharesMemory(op.b.view));
    if (!splits && TryRun(op, &alpha, &beta)) return;
    // Some versions take some types only one matrix at a time.
    for (int64_t i = 0; i < op.d.view.shape.batch; ++i) {
      Multiply one = op;
      for (Tile* tile : {&one.d, &one.a, &one.b}) {
        *tile = tile->Block({i, 0, 0}, {1, tile->view.shape.rows, tile->view.shape.cols});
      }
      if (!TryRun(one, &alpha, &beta)) {
        Fail(ErrorCode::kDeviceFailure, "cuBLASLt has no algorithm for ", op.a.view.type, " ",
             one.a.view.shape, " times ", one.b.view.shape);
      }
    }
  });
}

bool Blas::HasKernel(ElementType type, bool scaled) {
  const auto square = [](ElementType element, Layout layout) {
    return Tile{nullptr, Strided::Packed(element, {1, 128, 128}, layout)};
  };
  const Multiply probe{.d = square(SumType(type), Layout::kRowMajor),
                       .a = square(type, Layout::kRowMajor),
                       .b = square(type, Layout::kColMajor)};
  BlasProblem problem = Describe(probe);
  problem.scaled = scaled;
  return Prepare(problem).algorithm.has_value();
}

void Blas::SetScales(const LtCall& call, const void* left, const void* right) {
  const auto set = Cublas().cublasLtMatmulDescSetAttribute;
  Set(set, call.description, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, left);
  Set(set, call.description, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, right);
}

bool Blas::TryRun(const Multiply& op, const void* alpha, const void* beta) {
  const LtCall& call = Prepare(Describe(op));
  if (!call.algorithm) return false;
  if (op.scale_a) SetScales(call, op.scale_b.first(), op.scale_a.first());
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
  if (problem.scaled) {
#if CUBLAS_VERSION >= 120900
    for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE}) {
      Set(Cublas().cublasLtMatmulDescSetAttribute, call.description, mode,
          int32_t{CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F});
    }
    // The heuristic wants pointers, though it does not follow them.
    SetScales(call, workspace_.get(), workspace_.get());
#else
    return calls_.emplace(problem, std::move(call)).first->second;  // With no algorithm.
#endif
  }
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
    const LtAlgorithm offered = Describe(result.algo);
    if (WithSoundSettings(offered, problem.k, workarounds_) == offered) return result.algo;
    unsound.push_back(result.algo);
  }

  // There may be no others, as for a long k in fp8.
  for (cublasLtMatmulAlgo_t& algorithm : unsound) {
    if (MakeSound(algorithm, problem.k, call)) return algorithm;
  }
  return std::nullopt;
}

// Changes the algorithm's settings, and says whether cuBLASLt accepts them.
bool Blas::MakeSound(cublasLtMatmulAlgo_t& algorithm, int64_t k, const LtCall& call) {
  const auto accepted = [&] {
    cublasLtMatmulHeuristicResult_t checked{};
    return Cublas().cublasLtMatmulAlgoCheck(lt_.get(), call.description.get(), call.left.get(),
                                            call.right.get(), call.result.get(), call.result.get(),
                                            &algorithm, &checked) == CUBLAS_STATUS_SUCCESS &&
           checked.workspaceSize <= kWorkspaceBytes;
  };
  const LtAlgorithm offered = Describe(algorithm);
  const LtAlgorithm sound = WithSoundSettings(offered, k, workarounds_);
  Configure(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, sound.splits_of_k);
  if (sound.splits_of_k == 1) {
    Configure(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME,
              uint32_t{CUBLASLT_REDUCTION_SCHEME_NONE});
  }
  if (sound.small_cluster == offered.small_cluster) return accepted();
  return std::ranges::any_of(kSmallClusters, [&](uint16_t cluster) {
    Configure(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, cluster);
    return accepted();
  });
}

}  // namespace gemm
