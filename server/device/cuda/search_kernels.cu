// The kernels of a search. See ranking.h and selection.h. This file is compiled without fused
// multiply-adds, so that a ceiling has the same bits in each kernel.
#include <algorithm>
#include <bit>

#include "server/device/cuda/block_team.cuh"
#include "server/device/cuda/grid.cuh"
#include "server/device/cuda/kernels.h"

namespace gemm {
namespace {

constexpr int kThreads = 256;
constexpr int kMostThreads = 1024;

template <class Real>
__global__ void MeasureKernel(const __grid_constant__ MeasureRows op) {
  const int64_t row = ((int64_t{blockIdx.x} * kThreads) + threadIdx.x) / EightLanes::kCount;
  if (row >= op.rows.view.shape.rows) return;
  const Real norm = NormOf<Real>(EightLanes(), op.rows, row);
  if (EightLanes().index() == 0) reinterpret_cast<Real*>(op.norms.first())[row] = norm;
}

constexpr int kRowsForAThread = 4;
constexpr int kQueriesForABlock = 32;
using MaximaGrid = Grid<kQueriesForABlock, kThreads * kRowsForAThread>;

// The one pass over all of the sums. A thread keeps the terms of its rows for many queries.
template <class Real, class Sum>
__global__ void __launch_bounds__(kThreads)
    MaximaKernel(const __grid_constant__ SelectRows op, const MaximaGrid grid) {
  struct alignas(16) Sums {
    Sum at[kRowsForAThread];
  };
  __shared__ Real shared[kQueriesForABlock][4];
  auto* const of_query = reinterpret_cast<RowTerms<Real>*>(shared);
  const Shape& shape = op.sums.view.shape;
  const Shape origin = Offset(grid.Origin(), 0, threadIdx.x * kRowsForAThread);
  const int queries = min(int64_t{kQueriesForABlock}, shape.rows - origin.rows);
  if (threadIdx.x < queries) {
    of_query[threadIdx.x] = TermsOfQuery<Real>(op, origin.rows + threadIdx.x);
  }
  RowTerms<Real> of_row[kRowsForAThread];
#pragma unroll
  for (int i = 0; i < kRowsForAThread; ++i) {
    if (origin.cols + i < shape.cols) of_row[i] = TermsOf<Real>(op, op.corpus, origin.cols + i);
  }
  __syncthreads();
  if (origin.cols >= RoundUp(shape.cols, kSumsMultiple)) return;

  constexpr int kThreadsForAGroup = kRowsInGroup / kRowsForAThread;
  constexpr int kAtOnce = 4;
  const Sum* const sums = reinterpret_cast<const Sum*>(op.sums.base) + op.sums.view.Index(origin);
  Real* const maxima = reinterpret_cast<Real*>(op.maxima.base) +
                       op.maxima.view.Index({0, origin.rows, origin.cols / kRowsInGroup});
  const bool writes = threadIdx.x % kThreadsForAGroup == 0 && origin.cols < shape.cols;
  for (int first = 0; first < queries; first += kAtOnce) {
    Sums loaded[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      const int query = min(first + j, queries - 1);
      loaded[j] = *reinterpret_cast<const Sums*>(sums + (query * op.sums.view.row_stride));
    }
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      if (first + j >= queries) break;
      const RowTerms<Real> terms = of_query[first + j];
      Real best = -kInfinite<Real>;
#pragma unroll
      for (int i = 0; i < kRowsForAThread; ++i) {
        best = fmax(best, Ceiling(terms, of_row[i], static_cast<Real>(loaded[j].at[i])));
      }
#pragma unroll
      for (int step = kThreadsForAGroup / 2; step > 0; step /= 2) {
        best = fmax(best, __shfl_xor_sync(~0U, best, step));
      }
      if (writes) maxima[(first + j) * op.maxima.view.row_stride] = best;
    }
  }
}

// One block for each query, here and below.
template <class Real, class Sum, int kBound = kMostThreads>
__global__ void __launch_bounds__(kBound)
    SelectKernel(const __grid_constant__ SelectRows op) {
  using Team = BlockTeam<EntryOf<Real>>;
  __shared__ typename Team::Shared shared;
  extern __shared__ uint16_t live[];
  Team team(shared, live);
  Selection<Real, Sum, Team>(team, op, blockIdx.x).Run();
}

// A bitonic network in which every exchange has the same direction, so k may be any number.
template <class Real>
__global__ void __launch_bounds__(kMostThreads)
    RankKernel(const __grid_constant__ RankRows op, int* out_of_range) {
  using Entry = EntryOf<Real>;
  Entry* const list = reinterpret_cast<Entry*>(op.lists.base) + (blockIdx.x * op.lists.stride);
  const int64_t k = op.lists.k;
  for (int64_t half = 1; half < k; half *= 2) {
    for (int64_t step = half; step > 0; step /= 2) {
      for (int64_t pair = threadIdx.x;; pair += blockDim.x) {
        const int64_t low = (2 * pair) - (pair & (step - 1));
        const int64_t high = low ^ (step == half ? (2 * half) - 1 : step);
        if (low >= k) break;
        if (high >= k) continue;
        const Entry one = list[low];
        const Entry other = list[high];
        if (one < other) list[low] = other, list[high] = one;
      }
      __syncthreads();
    }
  }
  for (int64_t place = threadIdx.x; place < k; place += blockDim.x) {
    if (!WriteRanked<Real>(op, {0, blockIdx.x, place}, list[place])) *out_of_range = 1;
  }
}

int WholeWarps(int64_t threads) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(threads, kWarpSize, kMostThreads))));
}

}  // namespace

cudaError_t LaunchMeasureRows(const MeasureRows& op, cudaStream_t stream) {
  const auto blocks =
      static_cast<unsigned>(CeilDiv(op.rows.view.shape.rows * EightLanes::kCount, kThreads));
  VisitRealType(op.norms.view.type, [&]<class Real>(Real) {
    MeasureKernel<Real><<<blocks, kThreads, 0, stream>>>(op);
  });
  return cudaGetLastError();
}

cudaError_t LaunchSelectRows(const SelectRows& op, int multiprocessors, cudaStream_t stream) {
  const Shape& shape = op.sums.view.shape;
  const MaximaGrid grid(shape);
  // The queries share the threads that the device can run at once.
  const auto tune = [](const char* n, int v) { return getenv(n) ? atoi(getenv(n)) : v; }; // TEMP
  static const int per_sm = tune("T_SM", 512), bound = tune("T_BOUND", 1024), prof = tune("T_PROF", 0);
  const int threads = std::min(bound,
      WholeWarps(std::min(int64_t{multiprocessors} * per_sm / shape.rows, shape.cols)));
  VisitEstimateTypes(op.sums.view.type, [&]<class Real, class Sum>(Real, Sum) {
    cudaEvent_t e[2];
    if (prof) { cudaEventCreate(e); cudaEventCreate(e + 1); cudaEventRecord(e[0], stream); }
    MaximaKernel<Real, Sum><<<grid.blocks, kThreads, 0, stream>>>(op, grid);
    if (prof) cudaEventRecord(e[1], stream);
    auto kernel = SelectKernel<Real, Sum>;
    if constexpr (sizeof(Real) == 4) { if (bound == 512) kernel = SelectKernel<Real, Sum, 512>; }
    kernel<<<static_cast<unsigned>(shape.rows), threads,
                              BlockTeam<EntryOf<Real>>::SharedBytes(threads), stream>>>(op);
    if (prof) { float ms; cudaEventSynchronize(e[1]); cudaEventElapsedTime(&ms, e[0], e[1]); fprintf(stderr, "op 99 %ld\n", long(ms * 1e6)); }
  });
  return cudaGetLastError();
}

cudaError_t LaunchRankRows(const RankRows& op, int* out_of_range, cudaStream_t stream) {
  const auto queries = static_cast<unsigned>(op.scores.view.shape.rows);
  VisitRealType(op.lists.real_type, [&]<class Real>(Real) {
    RankKernel<Real><<<queries, WholeWarps(op.lists.k / 2), 0, stream>>>(op, out_of_range);
  });
  return cudaGetLastError();
}

}  // namespace gemm
