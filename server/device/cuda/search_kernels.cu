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

__global__ void __launch_bounds__(kThreads, 4)
    MeasureKernel(const __grid_constant__ MeasureRows op) {
  const int64_t row = ((int64_t{blockIdx.x} * kThreads) + threadIdx.x) / EightLanes::kCount;
  if (row < op.rows.view.shape.rows) MeasureRow(EightLanes(), op, row);
}

constexpr int kRowsForAThread = 4;
constexpr int kQueriesForABlock = 64;
using MaximaGrid = Grid<kQueriesForABlock, kThreads * kRowsForAThread>;

// The one pass over all of the sums. A thread keeps the terms of its rows for many queries.
template <class Real, class Sum>
__global__ void __launch_bounds__(kThreads, 16 / sizeof(Real))
    MaximaKernel(const __grid_constant__ SelectRows op, const MaximaGrid grid) {
  struct alignas(sizeof(Sum) == 2 ? 8 : 16) Sums {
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
    if (origin.cols + i < shape.cols) of_row[i] = TermsOfRow<Real>(op, origin.cols + i);
  }
  __syncthreads();
  if (origin.cols >= RoundUp(shape.cols, kSumsMultiple)) return;

  constexpr int kThreadsForAGroup = kRowsInGroup / kRowsForAThread;
  constexpr int kAtOnce = 32 / sizeof(Real);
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
        best = fmax(best, Ceiling(terms, of_row[i], loaded[j].at[i]));
      }
#pragma unroll
      for (int step = kThreadsForAGroup / 2; step > 0; step /= 2) {
        best = fmax(best, __shfl_xor_sync(~0U, best, step));
      }
      if (writes) maxima[(first + j) * op.maxima.view.row_stride] = best;
    }
  }
  if (writes && origin.rows == 0) NoteIfUniform(op, origin.cols / kRowsInGroup);
}

// One block for each query.
template <class Real, class Sum>
__global__ void __launch_bounds__(kMostThreads)
    SelectKernel(const __grid_constant__ SelectRows op) {
  using Team = BlockTeam<EntryOf<Real>>;
  __shared__ typename Team::Shared shared;
  extern __shared__ uint16_t live[];
  Team team(shared, live);
  Selection<Real, Sum, Team>(team, op, blockIdx.x).Run();
}

// A bitonic network in which every exchange has the same direction, so k may be any number. Each
// line of the block's threads has a query.
template <class Real>
__global__ void __launch_bounds__(kMostThreads)
    RankKernel(const __grid_constant__ RankRows op, int* out_of_range) {
  using Entry = EntryOf<Real>;
  const int64_t query = (int64_t{blockIdx.x} * blockDim.y) + threadIdx.y;
  Entry* const list = reinterpret_cast<Entry*>(op.lists.base) + (query * op.lists.stride);
  const int64_t k = query < op.scores.view.shape.rows ? op.lists.k : 0;
  for (int64_t half = 1; half < op.lists.k; half *= 2) {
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
    if (!WriteRanked<Real>(op, {0, query, place}, list[place])) *out_of_range = 1;
  }
}

int ThreadsWithin(int64_t wanted, int64_t least) {
  const auto clamped = static_cast<uint64_t>(std::clamp<int64_t>(wanted, least, kMostThreads));
  return static_cast<int>(std::bit_ceil(clamped));
}

}  // namespace

cudaError_t LaunchMeasureRows(const MeasureRows& op, cudaStream_t stream) {
  const auto blocks =
      static_cast<unsigned>(CeilDiv(op.rows.view.shape.rows * EightLanes::kCount, kThreads));
  MeasureKernel<<<blocks, kThreads, 0, stream>>>(op);
  return cudaGetLastError();
}

cudaError_t LaunchSelectRows(const SelectRows& op, int multiprocessors, cudaStream_t stream) {
  const Shape& shape = op.sums.view.shape;
  const MaximaGrid grid(shape);
  // The queries share the threads that the device can run at once.
  constexpr int64_t kForAMultiprocessor = 512;
  const int threads = ThreadsWithin(
      std::min(multiprocessors * kForAMultiprocessor / shape.rows, shape.cols), kWarpSize);
  VisitEstimateTypes(op.sums.view.type, [&]<class Real, class Sum>(Real, Sum) {
    MaximaKernel<Real, Sum><<<grid.blocks, kThreads, 0, stream>>>(op, grid);
    SelectKernel<Real, Sum><<<static_cast<unsigned>(shape.rows), threads,
                              BlockTeam<EntryOf<Real>>::SharedBytes(threads), stream>>>(op);
  });
  return cudaGetLastError();
}

cudaError_t LaunchRankRows(const RankRows& op, int* out_of_range, cudaStream_t stream) {
  const int across = ThreadsWithin(op.lists.k / 2, 1);
  const dim3 threads(across, std::max(kThreads / across, 1));
  const auto blocks = static_cast<unsigned>(CeilDiv(op.scores.view.shape.rows, threads.y));
  VisitRealType(op.lists.real_type, [&]<class Real>(Real) {
    RankKernel<Real><<<blocks, threads, 0, stream>>>(op, out_of_range);
  });
  return cudaGetLastError();
}

}  // namespace gemm
