// Splits matrices into planes, and multiplies those on the tensor cores. See planes.h.
#include <algorithm>
#include <cstdint>

#include "common/base/arithmetic.h"
#include "server/device/cuda/grid.cuh"
#include "server/device/cuda/kernels.h"
#include "server/device/cuda/tensor_cores.cuh"
#include "server/device/planes.h"

namespace gemm {
namespace {

constexpr int kSplitChunks = 4;  // Of each of kPlaneMultiple rows, for one block.

template <class Value>
__global__ void SplitKernel(const SplitPlanes op, const RealPlanes<Value> to,
                            const Grid<kPlaneMultiple, kSplitChunks> grid, const SplitFlags flags) {
  const Shape at = Offset(grid.Origin(), (threadIdx.z * kBandRows) + threadIdx.x, threadIdx.y);
  const bool exact = __syncthreads_and(SplitChunk(op, to, at));
  const bool reports = (threadIdx.x | threadIdx.y | threadIdx.z) == 0;
  if (!exact && reports && atomicExch(flags.on_device, 1) == 0) *flags.on_host = 1;
}

constexpr int kWarps = 8;  // That multiply. Four more load.
constexpr int kThreads = 32 * (kWarps + 4);

// How a block works through its part of D. Each warp has 16 rows of each of `kLayers` layers.
// Shared memory is a ring of stages, each with kPairs pairs of chunks of all planes of A and B.
template <class V, bool kOnHopper, int kLayerCount = 1>
struct Scheme {
  using Value = V;
  static constexpr bool kForHopper = kOnHopper;
  static constexpr int kLayers = kLayerCount;
  static constexpr int kPlanes = Parts<Value>::kCount;
  static constexpr int kHeight = 16 * kWarps * kLayers;
  static constexpr int kWidth = 512 / sizeof(Value);
  static constexpr int kPairs = kForHopper ? 2 : 1;
  static constexpr int kBandBytes = kPairs * kPlanes * kPairBytes;
  static constexpr int kBands = (kHeight + kWidth) / kBandRows;
  static constexpr int kStageBytes = kBands * kBandBytes;
  static constexpr int kStages = (kForHopper ? 226 : 98) * 1024 / kStageBytes;
};

template <class Value>
struct Job {
  Tile d;
  RealPlanes<Value> a;
  RealPlanes<Value> bt;
  float alpha;
  bool accumulate;
  const int* spoiled;
};

#if __CUDA_ARCH__ >= 800

template <class S>
struct Stages {
  __device__ uint32_t At(int turn) const { return first + (turn % S::kStages * S::kStageBytes); }

  uint32_t first;
  Barrier* full;
  Barrier* empty;
  int turns;      // For one part of D.
  int start = 0;  // The first turn of the present one.
};

template <class S>
__device__ void LoadStages(const Job<typename S::Value>& job, const Shape& origin,
                           const Stages<S>& stages) {
  constexpr int kAtOnce = Loader::kThreads / Loader::kThreadsPerBand;
  constexpr int kBandsOfA = S::kHeight / kBandRows;
  const int first_band = threadIdx.x % Loader::kThreads / Loader::kThreadsPerBand;
  const std::byte* next[CeilDiv(S::kBands, kAtOnce)];
#pragma unroll
  for (int band = 0; band < S::kBands; band += kAtOnce) {
    const int own = first_band + band;
    const auto& from = own < kBandsOfA ? job.a : job.bt;
    const int64_t row = own < kBandsOfA ? origin.rows + (own * kBandRows)
                                        : origin.cols + ((own - kBandsOfA) * kBandRows);
    // Bands past the end repeat the last one. Their sums are never written.
    next[band / kAtOnce] =
        from.ChunkAt({origin.batch, min(row, from.chunks.rows - kBandRows), 0}, 0);
  }
  for (int turn = stages.start; turn < stages.start + stages.turns; ++turn) {
    if (turn >= S::kStages) stages.empty[turn % S::kStages].Wait((turn / S::kStages) - 1);
    Barrier& full = stages.full[turn % S::kStages];
#pragma unroll
    for (int band = 0; band < S::kBands; band += kAtOnce) {
      if (first_band + band >= S::kBands) break;
      Loader::Copy(stages.At(turn) + ((first_band + band) * S::kBandBytes), next[band / kAtOnce],
                   S::kBandBytes, full);
      next[band / kAtOnce] += S::kBandBytes;
    }
    Loader::ArriveWhenCopied(full);
  }
}

// A warp's 16 rows of one layer. For each 8 columns, a thread has two of them in two rows.
template <class S>
class RowSums {
 public:
  using Value = S::Value;

  // `a` is where these rows' planes begin in a stage, and `b` where B's do.
  __device__ void Add(uint32_t a, uint32_t b) {
    const int lane = threadIdx.x % 32;
    a += (lane / 8 % 2 * S::kBandBytes) + (((lane / 16 * 8) + (lane % 8)) * kChunkBytes);
    Fragment rows[S::kPairs * S::kPlanes];
#pragma unroll
    for (int i = 0; i < S::kPairs * S::kPlanes; ++i) rows[i].Load(a + (i * kPairBytes));
#pragma unroll
    for (int column = 0; column < S::kWidth; column += Columns::kWidth) {
      Columns columns[S::kPairs * S::kPlanes];
#pragma unroll
      for (int i = 0; i < S::kPairs * S::kPlanes; ++i) {
        columns[i].Load(b + (column / kBandRows * S::kBandBytes) + (i * kPairBytes), S::kBandBytes);
      }
      AddStrip(&sums_[column / 2], rows, columns);
    }
  }

  __device__ void Write(const Job<Value>& job, const Shape& origin) const {
    struct alignas(2 * sizeof(Value)) Two {
      Value at[2];
    };
    const Strided& d = job.d.view;
    const auto result = [&](int i, const Value* old) {
      Value sum = sums_[i];
      if constexpr (kIsFloat) sum *= job.alpha;
      return job.accumulate ? *old + sum : sum;
    };
    const bool aligned = (d.offset | d.batch_stride | d.row_stride) % 2 == 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Shape at = Offset(origin, (8 * half) + (threadIdx.x % 32 / 4), threadIdx.x % 4 * 2);
      Value* const row = reinterpret_cast<Value*>(job.d.base) + d.Index(at);
      const int left = at.rows < d.shape.rows ? d.shape.cols - at.cols : 0;
#pragma unroll
      for (int column = 0; column < S::kWidth; column += 8) {
        const int i = (column / 2) + (2 * half);
        Value* const to = row + column;
        if (aligned && column + 1 < left) {
          *reinterpret_cast<Two*>(to) = {result(i, to), result(i + 1, to + 1)};
        } else {
          if (column < left) to[0] = result(i, to);
          if (column + 1 < left) to[1] = result(i + 1, to + 1);
        }
      }
    }
  }

 private:
  using Columns = Strip<Value, S::kWidth>;
  static constexpr bool kIsFloat = std::is_same_v<Value, float>;

  // Tensor cores truncate what they add. So they sum only one stage of f32, smallest terms first,
  // and that is added outside them. Bytes leave them after each power, to be shifted.
  __device__ static void AddStrip(Value* sums, const Fragment* rows, const Columns* columns) {
    typename Columns::Sums run;
#pragma unroll
    for (int power = S::kPlanes - 1; power >= 0; --power) {
      const bool begins = !kIsFloat || power == S::kPlanes - 1;
      if (begins) Columns::Begin();
#pragma unroll
      for (int n = 0; n < S::kPairs * (power + 1); ++n) {
        const int pair = n / (power + 1) * S::kPlanes;
        const int plane = n % (power + 1);
        const Columns& strip = columns[pair + power - plane];
        if (begins && n == 0) {
          strip.template Multiply<false>(run, rows[pair + plane]);
        } else {
          strip.template Multiply<true>(run, rows[pair + plane]);
        }
      }
      if (kIsFloat && power > 0) continue;
      Columns::End(run);
#pragma unroll
      for (int i = 0; i < Columns::kWidth / 2; ++i) {
        if constexpr (kIsFloat) {
          sums[i] += __uint_as_float(run[i]);
        } else {
          sums[i] += Value{run[i]} << 8 * power;
        }
      }
    }
  }

  Value sums_[S::kWidth / 2] = {};
};

template <class S>
__device__ void MultiplyStages(const Job<typename S::Value>& job, const Shape& origin,
                               const Stages<S>& stages) {
  const auto row_of = [](int layer) { return 16 * ((layer * kWarps) + (threadIdx.x / 32)); };
  RowSums<S> layers[S::kLayers];
  for (int turn = stages.start; turn < stages.start + stages.turns; ++turn) {
    stages.full[turn % S::kStages].Wait(turn / S::kStages);
#pragma unroll
    for (int layer = 0; layer < S::kLayers; ++layer) {
      layers[layer].Add(stages.At(turn) + (row_of(layer) / kBandRows * S::kBandBytes),
                        stages.At(turn) + (S::kHeight / kBandRows * S::kBandBytes));
    }
    stages.empty[turn % S::kStages].Arrive();
  }
#pragma unroll
  for (int layer = 0; layer < S::kLayers; ++layer) {
    layers[layer].Write(job, Offset(origin, row_of(layer), 0));
  }
}

#endif

// It is empty where it is compiled for other instructions than its scheme's.
template <class S>
__global__ void __launch_bounds__(kThreads, 1)
    PlaneKernel(const __grid_constant__ Job<typename S::Value> job,
                const Grid<S::kHeight, S::kWidth> grid) {
#if __CUDA_ARCH__ >= 800
  if constexpr (S::kForHopper == kHasHopperInstructions) {
    extern __shared__ __align__(128) std::byte shared[];
    __shared__ Barrier full[S::kStages];
    __shared__ Barrier empty[S::kStages];
    if (threadIdx.x < S::kStages) {
      full[threadIdx.x].Init(Loader::kThreads);
      empty[threadIdx.x].Init(32 * kWarps);
      Loader::PublishBarriers();
    }
    __syncthreads();
    // A spoiled product is to be repeated. Zeros hide what D's memory held before.
    const int turns = *job.spoiled != 0 ? 0 : job.a.chunks.cols / (2 * S::kPairs);
    Stages<S> stages{SharedAddress(shared), full, empty, turns};
    const auto for_each_part = [&](auto body) {
      for (unsigned part = blockIdx.x; part < grid.blocks; part += gridDim.x) {
        body(grid.OriginInBands(part));
        stages.start += turns;
      }
    };
    if (threadIdx.x >= 32 * kWarps) {
      Loader::Begin();
      if (threadIdx.x < (32 * kWarps) + Loader::kThreads) {
        for_each_part([&](const Shape& origin) { LoadStages(job, origin, stages); });
        Loader::End();
      }
    } else {
      BeginMultiplying();
      for_each_part([&](const Shape& origin) { MultiplyStages(job, origin, stages); });
    }
  }
#endif
}

// An empty kernel has no barriers.
template <class S>
bool IsCompiled() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, PlaneKernel<S>) == cudaSuccess &&
         attributes.sharedSizeBytes > 0;
}

template <class S>
cudaError_t Launch(const Job<typename S::Value>& job, const GpuInfo& gpu, cudaStream_t stream) {
  constexpr int kSharedBytes = S::kStages * S::kStageBytes;
  const cudaError_t status = cudaFuncSetAttribute(
      PlaneKernel<S>, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  if (status != cudaSuccess) return status;
  const Grid<S::kHeight, S::kWidth> grid(job.d.view.shape);
  // With a short k a block takes several parts, and loads for the next while it writes one. Not
  // more, since an urgent job waits for a block to end.
  constexpr int kChunksForABlock = 256;
  const int64_t parts = std::max<int64_t>(kChunksForABlock / job.a.chunks.cols, 1);
  const auto blocks = static_cast<unsigned>(
      std::min<int64_t>(grid.blocks, RoundUp(CeilDiv(grid.blocks, parts), gpu.multiprocessors)));
  PlaneKernel<S><<<blocks, kThreads, kSharedBytes, stream>>>(job, grid);
  return cudaGetLastError();
}

// The rows that the busiest multiprocessor computes.
template <class S>
int64_t RowsInTurn(const Shape& d, const GpuInfo& gpu) {
  return CeilDiv(Grid<S::kHeight, S::kWidth>(d).blocks, gpu.multiprocessors) * S::kHeight;
}

}  // namespace

PlaneKernels FindPlaneKernels() {
  if (IsCompiled<Scheme<float, true, 2>>()) return PlaneKernels::kHopper;
  return IsCompiled<Scheme<float, false>>() ? PlaneKernels::kCommon : PlaneKernels::kNone;
}

cudaError_t LaunchSplit(const SplitPlanes& op, const SplitFlags& flags, cudaStream_t stream) {
  VisitSplitType(op.type, [&]<class Value>(Value) {
    const RealPlanes<Value> to(op.to, op.type, op.of_b);
    const Grid<kPlaneMultiple, kSplitChunks> grid(to.chunks);
    const dim3 threads(kBandRows, kSplitChunks, kPlaneMultiple / kBandRows);
    SplitKernel<<<grid.blocks, threads, 0, stream>>>(op, to, grid, flags);
  });
  return cudaGetLastError();
}

cudaError_t LaunchPlaneMultiply(const Multiply& op, const GpuInfo& gpu, const int* spoiled,
                                cudaStream_t stream) {
  const ElementType type = op.d.view.type;
  return VisitSplitType(type, [&]<class Value>(Value) {
    const Job<Value> job{.d = RealResult(op.d),
                         .a = {op.a, type, false},
                         .bt = {op.b.Transposed(), type, true},
                         .alpha = ScalarAs<float>(op.alpha),
                         .accumulate = op.accumulate,
                         .spoiled = spoiled};
    if (gpu.plane_kernels != PlaneKernels::kHopper) {
      return Launch<Scheme<Value, false>>(job, gpu, stream);
    }
    using Low = Scheme<Value, true>;
    if constexpr (std::is_same_v<Value, float>) {
      // Two layers read B half as often, which is a fifth faster, and give the same bits.
      using Tall = Scheme<Value, true, 2>;
      const Shape& d = job.d.view.shape;
      if (5 * RowsInTurn<Tall>(d, gpu) < 6 * RowsInTurn<Low>(d, gpu)) {
        return Launch<Tall>(job, gpu, stream);
      }
    }
    return Launch<Low>(job, gpu, stream);
  });
}

}  // namespace gemm
