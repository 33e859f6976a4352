#include "server/device/cuda/cuda_routines.h"

#include <array>
#include <limits>
#include <vector>

#include "server/device/cuda/handles.h"
#include "server/device/cuda/kernels.h"
#include "server/device/cuda/solver_library.h"

namespace gemm {
namespace {

void CheckSolver(cusolverStatus_t status, std::string_view call) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  Check(cudaStreamQuery(cudaStreamPerThread), call);  // CUDA names the cause of a sticky error.
  cudaGetLastError();
  Fail(status == CUSOLVER_STATUS_ALLOC_FAILED ? ErrorCode::kOverloaded : ErrorCode::kDeviceFailure,
       "cuSOLVER's ", call, " failed with status ", static_cast<int>(status));
}

// Its arguments are valid, so a refusal is about their size.
void CheckSizing(cusolverStatus_t status, std::string_view call) {
  if (status == CUSOLVER_STATUS_INVALID_VALUE || status == CUSOLVER_STATUS_NOT_SUPPORTED) {
    Fail(ErrorCode::kTooLarge, "cuSOLVER's ", call, " does not take a matrix of this size");
  }
  CheckSolver(status, call);
}

cudaDataType DataTypeOf(const Tile& tile) {
  switch (tile.view.type) {
    case ElementType::kF32: return CUDA_R_32F;
    case ElementType::kF64: return CUDA_R_64F;
    case ElementType::kC64: return CUDA_C_32F;
    default: return CUDA_C_64F;
  }
}

cublasFillMode_t ModeOf(Triangle triangle) {
  return triangle == Triangle::kLower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
}
cublasSideMode_t ModeOf(Side side) {
  return side == Side::kLeft ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT;
}
cublasOperation_t ModeOf(Transpose transpose) {
  return std::array{CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C}.at(static_cast<size_t>(transpose));
}
cusolverEigMode_t ModeOfVectors(bool vectors) {
  return vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
}

// Becomes the pointer that a function of any form takes.
struct AnyPointer {
  template <class T>
  operator T*() const {
    return static_cast<T*>(address);
  }
  void* address;
};

AnyPointer At(const Tile& tile) { return {tile ? tile.first() : nullptr}; }

// The checks of a request keep every extent within an int.
int Narrow(int64_t count) { return static_cast<int>(count); }

template <class Forms, class... Arguments>
auto CallForm(const Forms& forms, const Tile& of_type, Arguments... arguments) {
  switch (of_type.view.type) {
    case ElementType::kF32: return std::get<0>(forms)(arguments...);
    case ElementType::kF64: return std::get<1>(forms)(arguments...);
    case ElementType::kC64: return std::get<2>(forms)(arguments...);
    default: return std::get<3>(forms)(arguments...);
  }
}

class CudaRoutines final : public RoutineLibrary {
 public:
  explicit CudaRoutines(cudaStream_t stream) : stream_(stream) {}

  void Copy(const PartCopy& op) override { Check(LaunchPartCopy(op, stream_), "the part kernel"); }
  void Read(void* to, const Tile& from) override { Transfer(to, from.first(), from.bytes()); }
  void Write(const Tile& to, const void* from) override { Transfer(to.first(), from, to.bytes()); }

  double Largest(const Tile& tile) override {
    Check(LaunchLargest(tile, ClearedWord(), stream_), "the magnitude kernel");
    return ReadWord<double>();
  }

  void MeasureColumns(ColumnMeasure measure, const Tile& to, const Tile& from) override {
    Check(LaunchMeasureColumns(measure, to, from, stream_), "the column kernel");
  }

  void Blas(const BlasCall& call) override {
    const auto& [routine, triangle, side, transpose_a, transpose_b, unit, alpha, a, b, beta, c] =
        call;
    alignas(16) auto factors = call.Factors();
    const AnyPointer x{factors.data()};
    const AnyPointer y{&factors[1]};
    const int m = Narrow(RowsOf(c));
    const int n = Narrow(ColsOf(c));
    const int k = Narrow(call.k());
    const int lda = Narrow(LeadingOf(a));
    const int ldb = Narrow(LeadingOf(b));
    const int ldc = Narrow(LeadingOf(c));
    const auto& blas = Loaded<Level3Library>();
    const auto run = [&](const auto& forms, auto... arguments) {
      Check(CallForm(forms, call.c, BlasHandle(), arguments..., At(call.c), ldc), "cuBLAS");
    };
    const auto update = [&](const auto& forms, auto... second) {
      run(forms, ModeOf(call.triangle), ModeOf(call.transpose_a), n, k, x, At(call.a), lda,
          second..., y);
    };
    const auto symmetric = [&](const auto& forms) {
      run(forms, ModeOf(call.side), ModeOf(call.triangle), m, n, x, At(call.a), lda, At(call.b),
          ldb, y);
    };
    const auto triangular = [&](const auto& forms, auto... second) {
      run(forms, ModeOf(call.side), ModeOf(call.triangle), ModeOf(call.transpose_a),
          call.unit_diagonal ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, m, n, x, At(call.a), lda,
          second...);
    };
    switch (routine) {
      case Routine::kSyrk: update(blas.syrk); break;
      case Routine::kHerk: update(blas.herk); break;
      case Routine::kSyr2k: update(blas.syr2k, At(b), ldb); break;
      case Routine::kHer2k: update(blas.her2k, At(b), ldb); break;
      case Routine::kSymm: symmetric(blas.symm); break;
      case Routine::kHemm: symmetric(blas.hemm); break;
      case Routine::kTrmm: triangular(blas.trmm, At(c), ldc); break;
      case Routine::kTrsm: triangular(blas.trsm); break;
      default:
        run(blas.gemm, ModeOf(transpose_a), ModeOf(transpose_b), m, n, k, x, At(a), lda, At(b), ldb,
            y);
    }
  }

  void Getrs(Transpose transpose, const Tile& lu, const Tile& pivots, const Tile& b) override {
    const auto [handle, params] = SolverHandles();
    CheckSolver(solver().cusolverDnXgetrs(handle, params, ModeOf(transpose), RowsOf(b), ColsOf(b),
                                          DataTypeOf(lu), At(lu), LeadingOf(lu), At(pivots),
                                          DataTypeOf(b), At(b), LeadingOf(b), ClearedWord()),
                "getrs");
    ReadInfo("getrs");
  }

  int64_t Getrf(const Tile& a, const Tile& pivots, Workspace space) override {
    // Only the call itself takes the pivots.
    const auto call = [&](auto handle, auto params, auto m, auto n, auto type, void* matrix,
                          auto lda, auto... rest) {
      return solver().cusolverDnXgetrf(handle, params, m, n, type, matrix, lda, At(pivots),
                                       rest...);
    };
    return Generic("getrf", solver().cusolverDnXgetrf_bufferSize, call, space, RowsOf(a), ColsOf(a),
                   DataTypeOf(a), At(a), LeadingOf(a), DataTypeOf(a));
  }

  int64_t Potrf(Triangle triangle, const Tile& a, Workspace space) override {
    return Generic("potrf", solver().cusolverDnXpotrf_bufferSize, solver().cusolverDnXpotrf, space,
                   ModeOf(triangle), RowsOf(a), DataTypeOf(a), At(a), LeadingOf(a), DataTypeOf(a));
  }

  void Geqrf(const Tile& a, const Tile& tau, Workspace space) override {
    const cudaDataType type = DataTypeOf(a);
    Generic("geqrf", solver().cusolverDnXgeqrf_bufferSize, solver().cusolverDnXgeqrf, space,
            RowsOf(a), ColsOf(a), type, At(a), LeadingOf(a), type, At(tau), type);
  }

  void Orgqr(const Tile& a, const Tile& tau, Workspace space) override {
    Typed("orgqr", solver().orgqr_size, solver().orgqr, a, space, Narrow(RowsOf(a)),
          Narrow(ColsOf(a)), Narrow(RowsOf(tau)), At(a), Narrow(LeadingOf(a)), At(tau));
  }

  void Ormqr(Side side, Transpose transpose, const Tile& a, const Tile& tau, const Tile& c,
             Workspace space) override {
    Typed("ormqr", solver().ormqr_size, solver().ormqr, a, space, ModeOf(side), ModeOf(transpose),
          Narrow(RowsOf(c)), Narrow(ColsOf(c)), Narrow(RowsOf(tau)), At(a), Narrow(LeadingOf(a)),
          At(tau), At(c), Narrow(LeadingOf(c)));
  }

  int64_t Syevd(bool vectors, Triangle triangle, const Tile& a, const Tile& values,
                Workspace space) override {
    return Generic("syevd", solver().cusolverDnXsyevd_bufferSize, solver().cusolverDnXsyevd, space,
                   ModeOfVectors(vectors), ModeOf(triangle), RowsOf(a), DataTypeOf(a), At(a),
                   LeadingOf(a), DataTypeOf(values), At(values), DataTypeOf(a));
  }

  int64_t Svd(bool vectors, const Tile& a, const Tile& u, const Tile& values, const Tile& vt,
              Workspace space) override {
    const int64_t n = RowsOf(a);
    if (n > kMostForSvd) {
      Fail(ErrorCode::kTooLarge, "on a GPU, A's shorter side may be at most ", kMostForSvd);
    }
    if (vectors && n >= kLeastForPolar && TryPolarSvd(a, u, values, vt, space)) return 0;
    const signed char job = vectors ? 'A' : 'N';
    const cudaDataType type = DataTypeOf(a);
    return Generic("gesvd", solver().cusolverDnXgesvd_bufferSize, solver().cusolverDnXgesvd, space,
                   job, job, n, n, type, At(a), n, DataTypeOf(values), At(values), type, At(u), n,
                   type, At(vt), n, type);
  }

 private:
  static constexpr int64_t kLeastForPolar = 128;
  // From 19000 on, gesvd is reported to give wrong values and no error: CuPy's issue 7611.
  static constexpr int64_t kMostForSvd = 18900;

  static const SolverLibrary& solver() { return Loaded<SolverLibrary>(); }

  // The SVD by way of the polar decomposition is several times faster. But it perturbs a matrix
  // that is nearly singular, and its singular values are then less accurate than LAPACK's.
  bool TryPolarSvd(const Tile& a, const Tile& u, const Tile& values, const Tile& vt,
                   Workspace space) {
    const int64_t n = RowsOf(a);
    const cudaDataType type = DataTypeOf(a);
    const Tile copy = space.Take(a.view.type, n, n);
    const Tile v = space.Take(a.view.type, n, n);
    if (!space.rehearsing()) Copy({copy, a});
    double perturbation = 0;
    const auto call = [&](auto... all) {
      return solver().cusolverDnXgesvdp(all..., &perturbation);
    };
    const int64_t info = Generic(
        "gesvdp", solver().cusolverDnXgesvdp_bufferSize, call, space, ModeOfVectors(true), 1, n, n,
        type, At(copy), n, DataTypeOf(values), At(values), type, At(u), n, type, At(v), n, type);
    if (space.rehearsing() || info != 0 || perturbation != 0) return false;
    Copy({.to = vt, .from = v.Transposed(), .conjugate = true});
    return std::isfinite(Largest(u) + Largest(values) + Largest(vt));
  }

  // A function of cuSOLVER's that takes its types as arguments. Gives its info.
  template <class Size, class Call, class... Arguments>
  int64_t Generic(std::string_view name, Size size, Call call, Workspace space,
                  Arguments... arguments) {
    const auto [handle, params] = SolverHandles();
    size_t on_device = 0;
    size_t on_host = 0;
    CheckSizing(size(handle, params, arguments..., &on_device, &on_host), name);
    const Tile work = space.Take(ElementType::kI8, static_cast<int64_t>(on_device));
    if (space.rehearsing()) return 0;
    Clear(work);
    host_work_.resize(on_host);
    CheckSolver(call(handle, params, arguments..., At(work), on_device, host_work_.data(), on_host,
                     ClearedWord()),
                name);
    return ReadInfo(name);
  }

  // One that has a form for each type.
  template <class Sizes, class Forms, class... Arguments>
  void Typed(std::string_view name, const Sizes& sizes, const Forms& forms, const Tile& of_type,
             Workspace space, Arguments... arguments) {
    auto* const handle = SolverHandles().first;
    int count = 0;
    const cusolverStatus_t status = CallForm(sizes, of_type, handle, arguments..., &count);
    CheckSizing(count < 0 ? CUSOLVER_STATUS_INVALID_VALUE : status, name);
    const Tile work = space.Take(of_type.view.type, count);
    if (space.rehearsing()) return;
    Clear(work);
    CheckSolver(CallForm(forms, of_type, handle, arguments..., At(work), count, ClearedWord()),
                name);
    ReadInfo(name);
  }

  // So that nothing which another job has left can show in a result, not even after a breakdown.
  void Clear(const Tile& work) {
    Check(cudaMemsetAsync(At(work), 0, work.bytes(), stream_), "cudaMemsetAsync");
  }

  void Transfer(void* to, const void* from, int64_t bytes) {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "cudaMemcpyAsync");
    Check(cudaStreamSynchronize(stream_), "a routine on the GPU");
  }

  // Where the device leaves one number.
  AnyPointer ClearedWord() {
    if (!word_) {
      void* word = nullptr;
      Check(cudaMalloc(&word, sizeof(double)), "cudaMalloc");
      word_.reset(word);
    }
    Check(cudaMemsetAsync(word_.get(), 0, sizeof(double), stream_), "cudaMemsetAsync");
    return {word_.get()};
  }

  template <class Number>
  Number ReadWord() {
    Number number = 0;
    Transfer(&number, word_.get(), sizeof number);
    return number;
  }

  int64_t ReadInfo(std::string_view name) {
    const int info = ReadWord<int>();
    if (info < 0) Fail(ErrorCode::kInternal, "cuSOLVER's ", name, " refused argument ", -info);
    return info;
  }

  cublasHandle_t BlasHandle() {
    if (blas_) return blas_.get();
    const auto& library = Loaded<Level3Library>();
    cublasHandle_t made = nullptr;
    Check(library.cublasCreate_v2(&made), "cublasCreate");
    std::shared_ptr<cublasContext> owned(made, library.cublasDestroy_v2);
    Check(library.cublasSetStream_v2(made, stream_), "cublasSetStream");
    blas_ = std::move(owned);
    return made;
  }

  std::pair<cusolverDnHandle_t, cusolverDnParams_t> SolverHandles() {
    if (!params_) {
      cusolverDnHandle_t handle = nullptr;
      CheckSolver(solver().cusolverDnCreate(&handle), "cusolverDnCreate");
      solver_.reset(handle, solver().cusolverDnDestroy);
      CheckSolver(solver().cusolverDnSetStream(handle, stream_), "cusolverDnSetStream");
      cusolverDnParams_t params = nullptr;
      CheckSolver(solver().cusolverDnCreateParams(&params), "cusolverDnCreateParams");
      params_.reset(params, solver().cusolverDnDestroyParams);
    }
    return {solver_.get(), params_.get()};
  }

  cudaStream_t stream_;
  Owned<void*, cudaFree> word_;
  std::vector<std::byte> host_work_;
  std::shared_ptr<cublasContext> blas_;
  std::shared_ptr<cusolverDnContext> solver_;
  std::shared_ptr<cusolverDnParams> params_;
};

}  // namespace

std::unique_ptr<RoutineLibrary> OpenCudaRoutines(cudaStream_t stream) {
  return std::make_unique<CudaRoutines>(stream);
}

}  // namespace gemm
