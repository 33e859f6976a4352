#include "server/device/cpu/cpu_kernels.h"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/os/openblas_kernels.h"
#include "common/os/process_limits.h"
#include "server/device/cpu/cpu_planes.h"
#include "server/device/cpu/cpu_routines.h"
#include "server/device/cpu/cpu_search.h"
#include "server/device/routines.h"

// OpenBLAS reads its settings as it is loaded. With these, where a build has them, it does so
// again.
extern "C" {
[[gnu::weak]] void gotoblas_dynamic_init();
[[gnu::weak]] void gotoblas_dynamic_quit();
[[gnu::weak]] void openblas_read_env();
[[gnu::weak]] int blas_thread_shutdown_();
}

namespace gemm {
namespace {

constexpr int64_t kBlockEdge = 64;  // Blocks this size stay in cache while they are transposed.

// OpenBLAS maps a buffer for each of its threads and for each call at a time, and keeps them. If it
// cannot, it tries again for ever.
constexpr int64_t kOpenBlasBufferBytes = 132 * kMiB;
// The program, its libraries and its threads' stacks.
constexpr int64_t kDaemonBytes = 256 * kMiB;

// So under a limit on address space, calls take turns with the one buffer that is there.
std::unique_lock<std::mutex> TakeTurnAtOpenBlas() {
  static const bool kLimited = AddressSpaceLimit().has_value();
  static std::mutex turn;
  return kLimited ? std::unique_lock(turn) : std::unique_lock<std::mutex>();
}

// Calls body(origin, end) for blocks that cover `shape`, on several threads if `work` repays them.
template <class Body>
void ForEachBlock(const Shape& shape, int64_t work, const Body& body) {
  const int64_t down = CeilDiv(shape.rows, kBlockEdge);
  const int64_t across = CeilDiv(shape.cols, kBlockEdge);
  const int64_t blocks = shape.batch * down * across;
  ShareOut(blocks, ThreadsFor(blocks, work), [&](int64_t /*thread*/, int64_t i) {
    const Shape origin{i / across / down, i / across % down * kBlockEdge, i % across * kBlockEdge};
    body(origin, Shape{origin.batch + 1, std::min(origin.rows + kBlockEdge, shape.rows),
                       std::min(origin.cols + kBlockEdge, shape.cols)});
  });
}

template <class Body>
void ForEachElement(const Shape& shape, const Body& body) {
  ForEachBlock(shape, shape.elements(), [&](const Shape& origin, const Shape& end) {
    for (int64_t row = origin.rows; row < end.rows; ++row) {
      for (int64_t col = origin.cols; col < end.cols; ++col) body(Shape{origin.batch, row, col});
    }
  });
}

// One block of d. B's part is packed first, so that the inner loop vectorises in any layout.
template <class T>
void MultiplyIntegerBlock(const Multiply& op, const Shape& origin, const Shape& end) {
  const auto element = [&](const Tile& tile, int64_t row, int64_t col) -> T& {
    return reinterpret_cast<T*>(tile.base)[tile.view.Index({origin.batch, row, col})];
  };
  const int64_t k = op.a.view.shape.cols;
  const int64_t width = end.cols - origin.cols;
  std::array<T, kBlockEdge * kBlockEdge> storage;
  T* packed = storage.data();
  for (int64_t first = 0; first < k; first += kBlockEdge) {
    const int64_t depth = std::min(kBlockEdge, k - first);
    for (int64_t i = 0; i < depth; ++i) {
      for (int64_t j = 0; j < width; ++j) {
        packed[(i * width) + j] = element(op.b, first + i, origin.cols + j);
      }
    }
    for (int64_t row = origin.rows; row < end.rows; ++row) {
      T* d = &element(op.d, row, origin.cols);
      if (first == 0 && !op.accumulate) std::fill_n(d, width, 0);
      for (int64_t i = 0; i < depth; ++i) {
        const T a = element(op.a, row, first + i);
        for (int64_t j = 0; j < width; ++j) d[j] = Add(d[j], Times(a, packed[(i * width) + j]));
      }
    }
  }
}

template <class T>
void MultiplyWithBlas(const Multiply& op) {
  const auto transpose = [](const Tile& tile) {
    return tile.view.layout() == Layout::kRowMajor ? CblasNoTrans : CblasTrans;
  };
  const auto leading = [](const Tile& tile) {
    return static_cast<blasint>(tile.view.leading_dimension());
  };
  const Shape& shape = op.d.view.shape;
  const auto call = [&](auto gemm, auto alpha, auto beta) {
    for (int64_t i = 0; i < shape.batch; ++i) {
      const auto matrix = [&](const Tile& tile) {
        return reinterpret_cast<T*>(tile.base) + tile.view.Index({i, 0, 0});
      };
      gemm(CblasRowMajor, transpose(op.a), transpose(op.b), static_cast<blasint>(shape.rows),
           static_cast<blasint>(shape.cols), static_cast<blasint>(op.a.view.shape.cols), alpha,
           matrix(op.a), leading(op.a), matrix(op.b), leading(op.b), beta, matrix(op.d),
           leading(op.d));
    }
  };
  const std::unique_lock turn = TakeTurnAtOpenBlas();
  const T alpha = ScalarAs<T>(op.alpha);
  const T beta = Convert<T>(op.accumulate ? 1 : 0);
  if constexpr (std::is_same_v<T, float>) {
    call(cblas_sgemm, alpha, beta);
  } else if constexpr (std::is_same_v<T, double>) {
    call(cblas_dgemm, alpha, beta);
  } else if constexpr (std::is_same_v<T, Complex<float>>) {
    call(cblas_cgemm, &alpha, &beta);
  } else {
    call(cblas_zgemm, &alpha, &beta);
  }
}

void Run(const Upload& op) { CopyElements(op.to.base, op.to.view, op.from.base, op.from.view); }
void Run(const Download& op) { CopyElements(op.to.base, op.to.view, op.from.base, op.from.view); }

void Run(const std::vector<TileCopy>& copies) {
  for (const auto& [to, from] : copies) CopyElements(to.base, to.view, from.base, from.view);
}
void Run(const Gather& op) { Run(op.copies); }
void Run(const Scatter& op) { Run(op.copies); }

void Run(const Repack& op) {
  VisitSumType(op.from.view.type, [&]<class Value>(Value) {
    ForEachElement(op.to.view.shape,
                   [&](const Shape& at) { WriteRepacked(op, at, ReadForRepack<Value>(op, at)); });
  });
}

void Run(const Finish& op) {
  VisitSumType(op.finish_type, [&]<class Sum>(Sum) {
    const Sum alpha = ScalarAs<Sum>(op.alpha);
    const Sum beta = ScalarAs<Sum>(op.beta);
    ForEachElement(op.d.view.shape, [&](const Shape& at) { FinishElement(op, alpha, beta, at); });
  });
}

void MultiplyIntoSums(const Multiply& op) {
  VisitSumType(op.a.view.type, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      ForEachBlock(
          op.d.view.shape, op.d.view.shape.elements() * CeilDiv(op.a.view.shape.cols, 8),
          [&](const Shape& origin, const Shape& end) { MultiplyIntegerBlock<T>(op, origin, end); });
    } else {
      MultiplyWithBlas<T>(op);
    }
  });
  if (!op.scale_a) return;
  Run(Finish{.d = op.d,
             .sums = op.d,
             .scale_a = op.scale_a,
             .scale_b = op.scale_b,
             .finish_type = op.d.view.type});
}

void Run(const Multiply& op) {
  const ElementType type = SumType(op.a.view.type);
  if (op.planes) {
    MultiplyPlanesOnCpu(op);
  } else if (op.d.view.type == type) {
    MultiplyIntoSums(op);
  } else {
    std::vector<std::byte> sums(op.d.view.shape.elements() * SizeOf(type));
    Multiply wide = op;
    wide.d = {sums.data(), Strided::Packed(type, op.d.view.shape, Layout::kRowMajor)};
    MultiplyIntoSums(wide);
    Run(Repack{op.d, wide.d, type});
  }
}

// Has OpenBLAS start its threads and map their buffers now, while there is room for them.
void WarmUpOpenBlas() {
  const int threads = openblas_get_num_threads();
  CheckRoomForThreads(threads - 1);
  const int rows = 256 * threads;
  constexpr int kOther = 128;
  const std::vector<float> operand(static_cast<size_t>(rows) * kOther);
  std::vector<float> result(operand.size());
  cblas_sgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, rows, kOther, kOther, 1, operand.data(),
              rows, operand.data(), kOther, 0, result.data(), rows);
}

}  // namespace

int64_t ThreadsFor(int64_t tasks, int64_t work) {
  constexpr int64_t kWorkPerThread = int64_t{1} << 17;
  return std::clamp<int64_t>(work / kWorkPerThread, 1, std::min<int64_t>(tasks, CpuCores()));
}

void ShareOut(int64_t tasks, int64_t threads, const std::function<void(int64_t, int64_t)>& body) {
  const auto run_share = [&](int64_t share) {
    for (int64_t i = tasks * share / threads; i < tasks * (share + 1) / threads; ++i)
      body(share, i);
  };
  std::vector<std::jthread> helpers;
  for (int64_t share = 1; share < threads; ++share) {
    try {
      helpers.emplace_back(run_share, share);
    } catch (const std::exception&) {
      run_share(share);  // Later steps are queued already, and count on this one's output.
    }
  }
  run_share(0);
}

void CheckOpenBlasFits() {
  const std::optional<int64_t> limit = AddressSpaceLimit();
  const int threads = openblas_get_num_threads();
  const int64_t needed = kDaemonBytes + (threads * kOpenBlasBufferBytes);
  if (!limit || *limit >= needed) return;
  const int64_t fitting = (*limit - kDaemonBytes) / kOpenBlasBufferBytes;
  Fail(ErrorCode::kSystem, "the address space is limited to ", FormatSize(*limit),
       " (ulimit -v or -d), but the daemon and OpenBLAS's buffers need ", FormatSize(needed),
       "; raise the limit",
       fitting > 0 ? Cat(", or set OPENBLAS_NUM_THREADS=", CeilDiv(fitting, int64_t{2})) : "");
}

Completion RunOnCpu(const Operation& operation) {
  return std::visit(
      []<class Op>(const Op& op) {
        Completion completion;
        if constexpr (std::is_same_v<Op, SplitPlanes>) {
          completion.unsplittable = !SplitOnCpu(op);
        } else if constexpr (std::is_same_v<Op, RoutineStep>) {
          const std::unique_lock turn = TakeTurnAtOpenBlas();
          completion.info = RunRoutine(op, CpuRoutines());
        } else if constexpr (requires { SearchOnCpu(op); }) {
          SearchOnCpu(op);
        } else {
          Run(op);
        }
        return completion;
      },
      operation);
}

void CopyPartOnCpu(const PartCopy& op) {
  VisitSumType(op.to.view.type, [&]<class Value>(Value) {
    ForEachElement(op.to.view.Transposed().shape,
                   [&](const Shape& at) { CopyPartElement<Value>(op, {0, at.cols, at.rows}); });
  });
}

void TuneOpenBlas() {
  // A daemon may have inherited the drop-in BLAS, which would send OpenBLAS's calls back to it.
  setenv("GEMM_BLAS_MIN_FLOPS", "inf", 1);
  if (gotoblas_dynamic_init != nullptr && NameBetterOpenBlasKernels(openblas_get_corename())) {
    gotoblas_dynamic_quit();
    gotoblas_dynamic_init();
  }
  // After a product its threads spin for 2^28 cycles, on the cores that clients need for their
  // copies. 2^20 bridge the gap between two steps. The next product starts the threads again.
  constexpr const char* kSpin = "OPENBLAS_THREAD_TIMEOUT";
  if (openblas_read_env != nullptr && blas_thread_shutdown_ != nullptr &&
      std::getenv(kSpin) == nullptr && setenv(kSpin, "20", 1) == 0) {
    openblas_read_env();
    blas_thread_shutdown_();
  }
}

void StartOpenBlas() {
  if (AddressSpaceLeft() < kOpenBlasBufferBytes) {
    Fail(ErrorCode::kSystem,
         "the limit on address space (ulimit -v or -d) leaves no room for OpenBLAS's buffer; raise "
         "it");
  }
  WarmUpOpenBlas();
}

int CpuCores() {
  static const int kCores = openblas_get_num_procs();
  return kCores;
}

std::string CpuName() { return Cat(CpuCores(), " cores, OpenBLAS ", openblas_get_corename()); }

}  // namespace gemm
