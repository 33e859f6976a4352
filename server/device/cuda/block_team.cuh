// A thread block as a Team of selection.h. It has whole warps, and SharedBytes of dynamic memory.
#pragma once

#include <cstdint>

#include "server/device/selection.h"

namespace gemm {

inline constexpr int kWarpSize = 32;

/// Eight neighbouring threads, which between them read 128 bytes or more at a time.
struct EightLanes {
  static constexpr int kCount = 8;

  __device__ int index() const { return threadIdx.x % kCount; }

  template <class T>
  __device__ T Sum(T value) const {
    const unsigned mask = 0xffU << (threadIdx.x % kWarpSize / kCount * kCount);
    for (int step = kCount / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step);
    return value;
  }
};

/// The sum over this thread and those before it in its warp.
__device__ inline unsigned SumUpToLane(unsigned value) {
  for (unsigned step = 1; step < kWarpSize; step *= 2) {
    const unsigned before = __shfl_up_sync(~0U, value, step);
    if (threadIdx.x % kWarpSize >= step) value += before;
  }
  return value;
}

template <class Entry>
class BlockTeam {
 public:
  static constexpr int kGroupsForAThread = 16;
  static constexpr int kDigits = 256;

  struct Shared {
    Entry few[kWarpSize];
    Entry answer;
    unsigned histogram[kDigits];
    unsigned of_warp[kWarpSize];
    unsigned count;
    unsigned digit;
    unsigned above;
  };

  static constexpr size_t SharedBytes(int threads) {
    return threads * kGroupsForAThread * sizeof(uint16_t);
  }

  __device__ BlockTeam(Shared& shared, uint16_t* live) : shared_(shared), live_(live) {}

  // Fixes one digit of the answer after another, until few entries are left that begin so.
  template <class At>
  __device__ Entry Kth(int64_t count, int64_t wanted, Entry floor, const At& at) {
    if (count < wanted) return 0;
    Entry lowest = floor + 1;
    Entry highest = ~Entry{0};
    const auto for_each_left = [&](auto body) {
#pragma unroll 4
      for (int64_t i = threadIdx.x; i < count; i += blockDim.x) {
        const Entry entry = at(i);
        if (entry >= lowest && entry <= highest) body(entry);
      }
      __syncthreads();
    };
    int64_t left = count;
    for (int shift = 8 * sizeof(Entry) - 8; left > kWarpSize; shift -= 8) {
      for (int i = threadIdx.x; i < kDigits; i += blockDim.x) shared_.histogram[i] = 0;
      if (threadIdx.x == 0) shared_.count = 0;
      __syncthreads();
      for_each_left([&](Entry entry) {
        atomicAdd(&shared_.histogram[static_cast<unsigned>(entry >> shift) % kDigits], 1);
      });
      if (threadIdx.x < kWarpSize) FindDigit(static_cast<unsigned>(wanted));
      __syncthreads();
      left = shared_.count;
      wanted -= shared_.above;
      highest -= Entry{kDigits - 1 - shared_.digit} << shift;
      lowest = std::max(lowest, highest >> shift << shift);
      __syncthreads();
      if (left == 0) return 0;
    }
    if (threadIdx.x == 0) shared_.count = 0, shared_.answer = 0;
    __syncthreads();
    for_each_left([&](Entry entry) { shared_.few[atomicAdd(&shared_.count, 1)] = entry; });
    if (const unsigned few = shared_.count; threadIdx.x < few) {
      const Entry own = shared_.few[threadIdx.x];
      int place = 0;
      for (unsigned i = 0; i < few; ++i) place += shared_.few[i] >= own;
      if (place == wanted) shared_.answer = own;
    }
    return ReadTogether(shared_.answer);
  }

  // If few are wanted, it is enough to compare the best that each thread finds.
  template <class At>
  __device__ Entry AtMostKth(int64_t count, int64_t wanted, Entry floor, const At& at) {
    if (4 * wanted > blockDim.x) return Kth(count, wanted, floor, at);
    Entry best = 0;
#pragma unroll 16
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) best = std::max(best, at(i));
    return Kth(blockDim.x, wanted, floor, [best](int64_t) { return best; });
  }

  // An entry only ever moves to a place that has been read.
  __device__ void Keep(Entry* entries, int64_t count, Entry least) {
    if (threadIdx.x == 0) shared_.count = 0;
    for (int64_t first = 0; first < count; first += blockDim.x) {
      const Entry entry = first + threadIdx.x < count ? entries[first + threadIdx.x] : 0;
      __syncthreads();
      if (entry >= least) entries[atomicAdd(&shared_.count, 1)] = entry;
    }
    __syncthreads();
  }

  template <class TileOfOneQuery, class Full>
  __device__ void Collect(const TileOfOneQuery& tile, Sieve<Entry>& sieve, const Full& full) {
    for (int64_t first = 0, next = 0; first < tile.groups(); first = next) {
      next = first + (kGroupsForAThread * blockDim.x);
      const int live = ListLiveGroups(tile, first, sieve.floor);
      for (int done = 0; done < live;) {
        const int64_t room = CeilDiv(sieve.enough - sieve.count, kRowsInGroup) + sieve.spare_groups;
        const int end = static_cast<int>(std::min<int64_t>(done + room, live));
        if (threadIdx.x == 0) shared_.count = 0;
        __syncthreads();
        CollectFrom(tile, sieve, first, done, end);
        sieve.count += ReadTogether(shared_.count);
        done = end;
        if (sieve.count < sieve.enough) continue;
        next = first + live_[done - 1] + 1;  // Fewer of the others may be live after this.
        full();
        break;
      }
    }
  }

  template <class Body>
  __device__ void ForEachRow(int64_t count, const Body& body) {
    constexpr int kLanes = EightLanes::kCount;
    for (int64_t i = threadIdx.x / kLanes; i < count; i += blockDim.x / kLanes) {
      body(EightLanes(), i);
    }
    __syncthreads();
  }

 private:
  template <class T>
  __device__ static T ReadTogether(const T& shared) {
    __syncthreads();
    const T value = shared;
    __syncthreads();
    return value;
  }

  // For one warp. It leaves the count at 0 if there are too few.
  __device__ void FindDigit(unsigned wanted) {
    constexpr int kEach = kDigits / kWarpSize;
    const int top = kDigits - 1 - (threadIdx.x * kEach);
    unsigned own = 0;
    for (int i = 0; i < kEach; ++i) own += shared_.histogram[top - i];
    unsigned above = SumUpToLane(own) - own;
    if (above >= wanted || above + own < wanted) return;
    int digit = top;
    for (; above + shared_.histogram[digit] < wanted; --digit) above += shared_.histogram[digit];
    shared_.digit = digit;
    shared_.above = above;
    shared_.count = shared_.histogram[digit];
  }

  // Lists the groups from `first` on that pass `floor`, in their order, and gives their number.
  template <class TileOfOneQuery>
  __device__ int ListLiveGroups(const TileOfOneQuery& tile, int64_t first, Entry floor) {
    const unsigned lane = threadIdx.x % kWarpSize;
    const int own = ((threadIdx.x - lane) * kGroupsForAThread) + lane;
    const auto left = static_cast<int>(tile.groups() - first - own);
    const int turns =
        min((left + static_cast<int>(lane) + kWarpSize - 1) / kWarpSize, kGroupsForAThread);
    unsigned passed = 0;
#pragma unroll 8
    for (int i = 0; i < turns; ++i) {
      const bool inside = i * kWarpSize < left;
      const Entry group = tile.Group(inside ? first + own + (i * kWarpSize) : first);
      passed |= unsigned{inside && group > floor} << i;
    }
    for (unsigned rest = passed; rest != 0; rest &= rest - 1) {
      const int i = __ffs(rest) - 1;
      if (tile.HasOnlyCopiesOfBeaten(first + own + (i * kWarpSize))) passed ^= 1U << i;
    }
    if (!__syncthreads_or(passed)) return 0;
    const unsigned in_warp = SumUpToLane(__popc(passed));
    if (lane == kWarpSize - 1) shared_.of_warp[threadIdx.x / kWarpSize] = in_warp;
    __syncthreads();
    const unsigned of_warp = lane < blockDim.x / kWarpSize ? shared_.of_warp[lane] : 0;
    const unsigned up_to = SumUpToLane(of_warp);
    unsigned place = __shfl_sync(~0U, up_to - of_warp, threadIdx.x / kWarpSize);
    for (int i = 0; i < turns; ++i) {
      const unsigned lanes = __ballot_sync(~0U, passed >> i & 1);
      if (passed >> i & 1) {
        live_[place + __popc(lanes % (1U << lane))] = static_cast<uint16_t>(own + (i * kWarpSize));
      }
      place += __popc(lanes);
    }
    return __shfl_sync(~0U, up_to, kWarpSize - 1);
  }

  // A warp reads several groups before it looks at any, so that it waits for memory only once.
  template <class TileOfOneQuery>
  __device__ void CollectFrom(const TileOfOneQuery& tile, const Sieve<Entry>& sieve, int64_t first,
                              int begin, int end) {
    static_assert(kRowsInGroup == kWarpSize);
    constexpr int kAtOnce = 4;
    const int warps = blockDim.x / kWarpSize;
    for (int next = begin + (threadIdx.x / kWarpSize); next < end; next += kAtOnce * warps) {
      typename TileOfOneQuery::Element sums[kAtOnce];
      int64_t rows[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int place = next + (i * warps);
        rows[i] = place < end ? ((first + live_[place]) * kRowsInGroup) + (threadIdx.x % kWarpSize)
                              : tile.rows();
        sums[i] = rows[i] < tile.rows() ? tile.sums[rows[i]] : typename TileOfOneQuery::Element();
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (rows[i] >= tile.rows()) continue;
        const Entry entry = tile.Row(rows[i], sums[i]);
        if (entry > sieve.floor && entry < sieve.roof) {
          sieve.found[sieve.count + atomicAdd(&shared_.count, 1)] = entry;
        }
      }
    }
  }

  Shared& shared_;
  uint16_t* const live_;
};

}  // namespace gemm
