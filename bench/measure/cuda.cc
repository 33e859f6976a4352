// CUDA and cuBLAS, called directly.
#include <cublasXt.h>

#include <algorithm>

#include "bench/measure/kernel_clock.h"
#include "bench/measure/subjects.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"
#include "server/device/cuda/handles.h"

namespace gemm::bench {
namespace {

constexpr size_t kWorkspaceBytes = 32 * kMiB;  // What cuBLAS asks for on Hopper and later.

using DeviceMemory = Owned<void*, cudaFree>;

DeviceMemory OnDevice(size_t bytes) {
  return Make<DeviceMemory>(
      "cudaMalloc", [](void** memory, size_t size) { return cudaMalloc(memory, size); }, bytes);
}

class Pinned {
 public:
  explicit Pinned(size_t size)
      : memory_(Make<decltype(memory_)>("cudaMallocHost", cudaMallocHost, size)), size_(size) {}
  explicit Pinned(std::span<const std::byte> from) : Pinned(from.size()) {
    std::ranges::copy(from, data());
  }

  std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }
  std::span<std::byte> bytes() const { return {data(), size_}; }

 private:
  Owned<void*, cudaFreeHost> memory_;
  size_t size_;
};

cudaDataType_t CudaType(ElementType type) {
  using enum ElementType;
  switch (type) {
    case kF64: return CUDA_R_64F;
    case kF32: return CUDA_R_32F;
    case kF16: return CUDA_R_16F;
    case kBF16: return CUDA_R_16BF;
    case kC128: return CUDA_C_64F;
    case kC64: return CUDA_C_32F;
    case kI8: return CUDA_R_8I;
    case kI32: return CUDA_R_32I;
    default: Refuse("cublasGemmEx does not take ", type);
  }
}

cublasComputeType_t ComputeType(ElementType type) {
  if (IsInteger(type)) return CUBLAS_COMPUTE_32I;
  const bool wide = type == ElementType::kF64 || type == ElementType::kC128;
  return wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
}

// cuBLAS is column-major, so it is asked for the transpose of each product: B' A'.
struct BlasOperand {
  explicit BlasOperand(const ViewSpec& spec)
      : type(CudaType(spec.type)),
        op(spec.layout == Layout::kRowMajor ? CUBLAS_OP_N : CUBLAS_OP_T),
        ld(static_cast<int>(spec.layout == Layout::kRowMajor ? spec.cols : spec.rows)),
        stride(spec.rows * spec.cols) {}

  cudaDataType_t type;
  cublasOperation_t op;
  int ld;
  int64_t stride;
};

// A trial's operands and result on the GPU, with a stream and a cuBLAS handle.
class Resident {
 public:
  explicit Resident(const Trial& trial) : trial_(trial) {
    Check(cublasSetStream(cublas(), stream()), "cublasSetStream");
    Check(cublasSetWorkspace(cublas(), workspace_.get(), kWorkspaceBytes), "cublasSetWorkspace");
  }

  cudaStream_t stream() const { return stream_.get(); }
  cublasHandle_t cublas() const { return cublas_.get(); }
  std::byte* a() const { return static_cast<std::byte*>(operands_.get()); }
  std::byte* b() const { return a() + b_offset_; }
  std::byte* d() const { return static_cast<std::byte*>(result_.get()); }

  // `from` is laid out as the trial's operands.
  void Upload(std::span<const std::byte> from) const {
    const size_t a_bytes = trial_.a.bytes().size();
    if (a_bytes == b_offset_) {
      Copy(a(), from.data(), from.size());
    } else {
      Copy(a(), from.data(), a_bytes);
      Copy(b(), from.data() + a_bytes, from.size() - a_bytes);
    }
  }

  void Copy(void* to, const void* from, size_t bytes) const {
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "cudaMemcpyAsync");
  }

  void Multiply() const { MultiplyRows(0, trial_.a.spec().rows); }

  void MultiplyRows(int64_t first, int64_t count) const {
    const ViewSpec& result = trial_.check.result();
    const ElementType type = trial_.a.spec().type;
    const BlasOperand left(trial_.b.spec());
    const BlasOperand right(trial_.a.spec());
    const BlasOperand out(result);
    const auto m = static_cast<int>(result.cols);
    const auto n = static_cast<int>(count);
    const auto k = static_cast<int>(trial_.a.spec().cols);
    const std::byte* rows = a() + (first * (right.op == CUBLAS_OP_N ? k : 1) * SizeOf(type));
    std::byte* to = d() + (first * m * SizeOf(result.type));
    VisitSumType(type, [&]<class Sum>(Sum) {
      alignas(16) const Sum one = Convert<Sum>(1);
      alignas(16) const Sum zero = Convert<Sum>(0);
      Check(result.batch == 1
                ? cublasGemmEx(cublas(), left.op, right.op, m, n, k, &one, b(), left.type, left.ld,
                               rows, right.type, right.ld, &zero, to, out.type, out.ld,
                               ComputeType(type), CUBLAS_GEMM_DEFAULT)
                : cublasGemmStridedBatchedEx(cublas(), left.op, right.op, m, n, k, &one, b(),
                                             left.type, left.ld, left.stride, rows, right.type,
                                             right.ld, right.stride, &zero, to, out.type, out.ld,
                                             out.stride, static_cast<int>(result.batch),
                                             ComputeType(type), CUBLAS_GEMM_DEFAULT),
            "cublasGemmEx");
    });
  }

  void Wait() const { Check(cudaStreamSynchronize(stream()), "cudaStreamSynchronize"); }

  // The GPU's time for what `queue` puts on the stream, which must be the whole product.
  template <class Queue>
  double TimeAndCheck(const Queue& queue) const {
    Check(cudaEventRecord(start_.get(), stream()), "cudaEventRecord");
    queue();
    Check(cudaEventRecord(end_.get(), stream()), "cudaEventRecord");
    Wait();
    CheckAndSpoil();
    float time = 0;
    Check(cudaEventElapsedTime(&time, start_.get(), end_.get()), "cudaEventElapsedTime");
    return time;
  }

  void CheckAndSpoil() const {
    const ViewSpec& spots = trial_.check.spots();
    const size_t size = SizeOf(spots.type);
    const size_t pitch = spots.leading_dimension * size;
    std::byte* first = d() + (spots.offset * size);
    std::vector<std::byte> column(spots.rows * size);
    Check(cudaMemcpy2DAsync(column.data(), size, first, pitch, size, spots.rows, cudaMemcpyDefault,
                            stream()),
          "cudaMemcpy2DAsync");
    Check(cudaMemset2DAsync(first, pitch, 0xff, size, spots.rows, stream()), "cudaMemset2DAsync");
    Wait();
    trial_.check.CheckSpots(column);
  }

 private:
  static Event NewEvent() {
    return Make<Event>("cudaEventCreate", cudaEventCreateWithFlags, cudaEventDefault);
  }

  const Trial& trial_;
  const size_t b_offset_ = RoundUp(std::ssize(trial_.a.bytes()), 256);  // As cudaMalloc aligns.
  DeviceMemory operands_ = OnDevice(b_offset_ + trial_.b.bytes().size());
  DeviceMemory result_ = OnDevice(trial_.result_bytes());
  DeviceMemory workspace_ = OnDevice(kWorkspaceBytes);
  Stream stream_ = Make<Stream>("cudaStreamCreate", cudaStreamCreate);
  Event start_ = NewEvent();
  Event end_ = NewEvent();
  Owned<cublasHandle_t, cublasDestroy> cublas_ =
      Make<Owned<cublasHandle_t, cublasDestroy>>("cublasCreate", cublasCreate);
};

void RequirePlain(const Trial& trial, ElementType type) {
  const ViewSpec& a = trial.a.spec();
  if (a.type != type || a.batch != 1 || a.layout != Layout::kRowMajor ||
      trial.b.spec().layout != Layout::kRowMajor) {
    Refuse("the operands must be single row-major ", type, " matrices");
  }
}

template <class T, class Gemm>
Measurements TimeXt(const Trial& trial, Gemm gemm) {
  RequirePlain(trial, ElementTypeOf<T>());
  const Pinned operands(trial.operands);
  const Pinned out(trial.result_bytes());
  const int64_t m = trial.a.spec().rows;
  const int64_t k = trial.a.spec().cols;
  const int64_t n = trial.b.spec().cols;
  const T* a = reinterpret_cast<const T*>(operands.data());
  const T one = 1;
  const T zero = 0;
  Measurements measurements;
  for (const int64_t block : {CeilDiv(n, 8), CeilDiv(n, 4), CeilDiv(n, 2), n}) {
    const auto xt =
        Make<Owned<cublasXtHandle_t, cublasXtDestroy>>("cublasXtCreate", cublasXtCreate);
    int device = 0;
    Check(cublasXtDeviceSelect(xt.get(), 1, &device), "cublasXtDeviceSelect");
    Check(cublasXtSetBlockDim(xt.get(), static_cast<int>(block)), "cublasXtSetBlockDim");
    measurements.push_back(trial.Repeat([&] {
      const double time = Milliseconds([&] {
        Check(gemm(xt.get(), CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, a + (m * k), n, a, k, &zero,
                   reinterpret_cast<T*>(out.data()), n),
              "cublasXtGemm");
      });
      trial.check.CheckAndSpoil(out.bytes());
      return time;
    }));
    measurements.back().setting = Cat("blocks of ", block);
  }
  return measurements;
}

}  // namespace

Measurements TimeCublas(const Trial& trial) {
  const Resident gpu(trial);
  gpu.Upload(trial.operands);
  gpu.Wait();
  return {trial.Repeat([&] { return gpu.TimeAndCheck([&] { gpu.Multiply(); }); })};
}

Measurements TimeCublasKernels(const Trial& trial) {
  const Resident gpu(trial);
  gpu.Upload(trial.operands);
  return {trial.Repeat([&] {
    gpu.Wait();
    const double time = KernelMilliseconds(getpid(), [&] {
      gpu.Multiply();
      gpu.Wait();
    });
    gpu.CheckAndSpoil();
    return time;
  })};
}

Measurements TimeCublasByRow(const Trial& trial) {
  RequirePlain(trial, ElementType::kF32);
  const Resident gpu(trial);
  gpu.Upload(trial.operands);
  gpu.Wait();
  const int64_t rows = trial.a.spec().rows;
  const auto time = [&](const char* setting, const auto& call) {
    const auto queue = [&] {
      for (int64_t row = 0; row < rows; ++row) call(row);
    };
    Measurement measurement =
        trial.Repeat([&] { return gpu.TimeAndCheck(queue) / static_cast<double>(rows); });
    measurement.setting = setting;
    return measurement;
  };
  const auto gemv = [&](int64_t row) {
    const auto k = static_cast<int>(trial.b.spec().rows);
    const auto n = static_cast<int>(trial.b.spec().cols);
    const float one = 1;
    const float zero = 0;
    Check(cublasSgemv(gpu.cublas(), CUBLAS_OP_N, n, k, &one, reinterpret_cast<float*>(gpu.b()), n,
                      reinterpret_cast<float*>(gpu.a()) + (row * k), 1, &zero,
                      reinterpret_cast<float*>(gpu.d()) + (row * n), 1),
          "cublasSgemv");
  };
  return {time("cublasGemmEx", [&](int64_t row) { gpu.MultiplyRows(row, 1); }),
          time("cublasSgemv", gemv)};
}

Measurements TimeUpload(const Trial& trial) {
  const Pinned operands(trial.operands);
  const Resident gpu(trial);
  return {trial.Repeat([&] {
    const double time = Milliseconds([&] {
      gpu.Upload(operands.bytes());
      gpu.Wait();
    });
    gpu.Multiply();
    gpu.CheckAndSpoil();
    return time;
  })};
}

Measurements TimeCudaRoundTrip(const Trial& trial) {
  const Pinned operands(trial.operands);
  const Pinned out(trial.result_bytes());
  const Resident gpu(trial);
  return {trial.Repeat([&] {
    const double time = Milliseconds([&] {
      gpu.Upload(operands.bytes());
      gpu.Multiply();
      gpu.Copy(out.data(), gpu.d(), out.bytes().size());
      gpu.Wait();
    });
    trial.check.CheckAndSpoil(out.bytes());
    return time;
  })};
}

Measurements TimeCublasXt(const Trial& trial) {
  return trial.a.spec().type == ElementType::kF32 ? TimeXt<float>(trial, cublasXtSgemm)
                                                  : TimeXt<double>(trial, cublasXtDgemm);
}

Versions CudaVersions() {
  int runtime = 0;
  Check(cudaRuntimeGetVersion(&runtime), "cudaRuntimeGetVersion");
  const auto part = [](libraryPropertyType which) {
    int value = 0;
    Check(cublasGetProperty(which, &value), "cublasGetProperty");
    return value;
  };
  return {{"cuda", Cat(runtime / 1000, ".", runtime % 1000 / 10)},
          {"cublas", Cat(part(MAJOR_VERSION), ".", part(MINOR_VERSION), ".", part(PATCH_LEVEL))}};
}

}  // namespace gemm::bench
