// The instructions behind the plane kernel, in two sets with one interface: Hopper's, in which four
// warps multiply straight from shared memory, and those of every GPU from compute capability 8.0.
#pragma once

#include <cstdint>
#include <type_traits>

#include "server/device/planes.h"

#if __CUDA_ARCH__ >= 800
namespace gemm {

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// A barrier in shared memory, whose rounds end when enough threads and bytes have arrived.
class Barrier {
 public:
  __device__ void Init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void Arrive() {
    asm volatile("{.reg .b64 s; mbarrier.arrive.shared.b64 s, [%0];}" ::"r"(address()) : "memory");
  }

  /// For the current round, or the one before it.
  __device__ void Wait(int round) {
    for (uint32_t over = 0; over == 0;) {
      asm volatile(
#if __CUDA_ARCH__ >= 900
          "{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
#else
          "{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p;}"
#endif
          : "=r"(over)
          : "r"(address()), "r"(round & 1)
          : "memory");
    }
  }

  __device__ uint32_t address() const { return SharedAddress(&state_); }

 private:
  uint64_t state_;
};

/// A warp's 16 rows of one plane, by one pair of chunks.
struct Fragment {
  /// Each group of 8 threads names the 8 rows of a chunk.
  __device__ void Load(uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(at[0]), "=r"(at[1]), "=r"(at[2]), "=r"(at[3])
                 : "r"(row)
                 : "memory");
  }

  uint32_t at[4];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

inline constexpr bool kHasHopperInstructions = true;

/// The threads that bring planes to shared memory. Each has the copy engine move whole bands.
struct Loader {
  static constexpr int kThreads = 32;
  static constexpr int kThreadsPerBand = 1;

  __device__ static void Copy(uint32_t to, const std::byte* from, int bytes, Barrier& full) {
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(full.address()), "r"(bytes));
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(to), "l"(from), "r"(bytes), "r"(full.address())
        : "memory");
  }
  __device__ static void ArriveWhenCopied(Barrier& full) { full.Arrive(); }

  __device__ static void PublishBarriers() { asm volatile("fence.proxy.async;" ::: "memory"); }
  __device__ static void Begin() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
  __device__ static void End() {}
};

#define GEMM_8_SUMS(i)                                                                        \
  "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3]), "+r"(d[i + 4]), "+r"(d[i + 5]), \
      "+r"(d[i + 6]), "+r"(d[i + 7])
#define GEMM_32_SUMS(i) GEMM_8_SUMS(i), GEMM_8_SUMS(i + 8), GEMM_8_SUMS(i + 16), GEMM_8_SUMS(i + 24)
#define GEMM_FIRST_32                                                                          \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define GEMM_64_AND_FACTORS                                                                      \
  "{" GEMM_FIRST_32                                                                              \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
  "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "                      \
  "{%64, %65, %66, %67}, %68, %69"
#define GEMM_FACTORS \
  "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b_), "n"(int{kAdds})

/// Some columns of one plane of B, by one pair of chunks. Here they are all of a block's.
template <class Value, int kBlockWidth>
class Strip {
 public:
  static constexpr int kWidth = kBlockWidth;
  using Sums = uint32_t[kWidth / 2];

  __device__ void Load(uint32_t first, uint32_t band_bytes) {
    constexpr uint64_t kToNextChunk = kPairBytes / 2;
    b_ = (first / 16 % 0x4000) | (kToNextChunk / 16 << 16) | (uint64_t{band_bytes / 16} << 32);
  }

  __device__ static void Begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

  /// Without .satfinite, sums of bytes wrap.
  template <bool kAdds>
  __device__ void Multiply(Sums& d, const Fragment& a) const {
    if constexpr (std::is_same_v<Value, float>) {
      asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 " GEMM_64_AND_FACTORS
                   ", 1, 1, 0;"
                   : GEMM_32_SUMS(0), GEMM_32_SUMS(32)
                   : GEMM_FACTORS);
    } else if constexpr (kWidth == 128) {
      asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.s32.u8.u8 " GEMM_64_AND_FACTORS ";"
                   : GEMM_32_SUMS(0), GEMM_32_SUMS(32)
                   : GEMM_FACTORS);
    } else {
      asm volatile("wgmma.mma_async.sync.aligned.m64n64k32.s32.u8.u8 {" GEMM_FIRST_32
                   "}, {%32, %33, %34, %35}, %36, %37;"
                   : GEMM_32_SUMS(0)
                   : GEMM_FACTORS);
    }
  }

  /// Waits for the products since Begin.
  __device__ static void End(Sums& d) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (uint32_t& sum : d) asm volatile("" : "+r"(sum)::"memory");
  }

 private:
  uint64_t b_;  // A matrix descriptor, with no swizzling.
};

#undef GEMM_8_SUMS
#undef GEMM_32_SUMS
#undef GEMM_FIRST_32
#undef GEMM_64_AND_FACTORS
#undef GEMM_FACTORS

/// Takes the registers that the loaders gave up.
__device__ inline void BeginMultiplying() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }

#else

inline constexpr bool kHasHopperInstructions = false;

struct Loader {
  static constexpr int kThreads = 128;
  static constexpr int kThreadsPerBand = 16;

  __device__ static void Copy(uint32_t to, const std::byte* from, int bytes, Barrier& /*full*/) {
    for (int i = 0; i < bytes; i += kThreadsPerBand * kChunkBytes) {
      const int at = i + (threadIdx.x % kThreadsPerBand * kChunkBytes);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + at), "l"(from + at)
                   : "memory");
    }
  }
  __device__ static void ArriveWhenCopied(Barrier& full) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full.address())
                 : "memory");
  }

  __device__ static void PublishBarriers() {}
  __device__ static void Begin() {}
  __device__ static void End() { asm volatile("cp.async.wait_all;" ::: "memory"); }
};

#define GEMM_MMA(types)                                                                            \
  asm("mma.sync.aligned." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(d[2 * i]), "+r"(d[2 * i + 1]), "+r"(d[2 * i + 2]), "+r"(d[2 * i + 3])                 \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b_.at[i]), "r"(b_.at[i + 1]))

template <class Value, int kBlockWidth>
class Strip {
 public:
  static constexpr int kWidth = 2 * kBandRows;
  using Sums = uint32_t[kWidth / 2];

  __device__ void Load(uint32_t first, uint32_t band_bytes) {
    b_.Load(first + (threadIdx.x / 16 % 2 * band_bytes) + (threadIdx.x % 16 * kChunkBytes));
  }

  __device__ static void Begin() {}

  template <bool kAdds>
  __device__ void Multiply(Sums& d, const Fragment& a) const {
#pragma unroll
    for (uint32_t& sum : d) sum = kAdds ? sum : 0;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      if constexpr (std::is_same_v<Value, float>) {
        GEMM_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
      } else {
        GEMM_MMA("m16n8k32.row.col.s32.u8.u8.s32");
      }
    }
  }

  __device__ static void End(Sums& /*d*/) {}

 private:
  Fragment b_;
};

#undef GEMM_MMA

__device__ inline void BeginMultiplying() {}

#endif

}  // namespace gemm
#endif
