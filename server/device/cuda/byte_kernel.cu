// Products of i32 and i64 on the 8-bit tensor cores, exact modulo 2^32 or 2^64.
//
// An integer is the sum of its unsigned bytes, each times a power of 256. So a product of matrices
// is a sum of products of their planes of bytes. The pairs whose powers together pass the type's
// width wrap to nothing, which leaves 10 pairs for i32 and 36 for i64.
#include <cstdint>

#include "server/device/cuda/grid.cuh"
#include "server/device/cuda/kernels.h"

namespace gemm {
namespace {

constexpr int kThreads = 256;  // Two rows of four warps.
constexpr int kDepth = 32;     // What one instruction takes of k, for 16 x 8 elements of D.

template <class T>
constexpr int kPlanes = sizeof(T);

// A block computes a square of D this wide.
template <class T>
constexpr int kEdge = 512 / kPlanes<T>;

// kEdge rows of a factor. A row holds kDepth bytes of each plane, and a gap that spreads the rows
// over the banks.
template <class T>
struct alignas(16) Planes {
  uint32_t words[kEdge<T>][(kPlanes<T> * kDepth / 4) + 4];
};

#if __CUDA_ARCH__ >= 800

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T at[kCount];
};

// A thread's part in bringing a factor to shared memory: a few quads, of four elements along k.
template <class T>
class Stager {
 public:
  __device__ Stager(const Tile& from, int64_t batch, int64_t first_row)
      : k_stride_(from.view.col_stride),
        aligned_((from.view.offset | from.view.batch_stride | from.view.row_stride) % 4 == 0) {
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      // Rows past the end repeat the last one. Their sums are never written.
      const int64_t row = min(first_row + Row(quad), from.view.shape.rows - 1);
      next_[quad] =
          reinterpret_cast<const T*>(from.base) + from.view.Index({batch, row, 4 * Word(quad)});
    }
  }

  // Reads the next kDepth of k, of which only `left` may remain.
  __device__ void Read(int64_t left) {
    if (left < kDepth) {
      ForEachElement([&](int quad, int i) {
        quads_[quad].at[i] = (4 * Word(quad)) + i < left ? next_[quad][i * k_stride_] : 0;
      });
    } else if (k_stride_ == 1 && aligned_) {
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        quads_[quad] = *reinterpret_cast<const Vector<T, 4>*>(next_[quad]);
      }
    } else {
      ForEachElement([&](int quad, int i) { quads_[quad].at[i] = next_[quad][i * k_stride_]; });
    }
#pragma unroll
    for (const T*& next : next_) next += kDepth * k_stride_;
  }

  __device__ void Write(Planes<T>& to) const {
#pragma unroll
    for (int plane = 0; plane < kPlanes<T>; ++plane) {
      Vector<uint32_t, kQuads> words;
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) words.at[quad] = Bytes(quads_[quad], plane);
      const auto place = [&](int quad) { return &to.words[Row(quad)][(8 * plane) + Word(quad)]; };
      if (k_stride_ == 1) {
#pragma unroll
        for (int quad = 0; quad < kQuads; ++quad) *place(quad) = words.at[quad];
      } else {
        *reinterpret_cast<Vector<uint32_t, kQuads>*>(place(0)) = words;
      }
    }
  }

 private:
  static constexpr int kQuads = kEdge<T> * kDepth / 4 / kThreads;

  // Neighbouring threads read neighbouring elements, and write to different banks.
  __device__ int Row(int quad) const {
    const int id = threadIdx.x;
    if (k_stride_ != 1) return id % kEdge<T>;
    return (32 * quad) + (id / 64 * 8) + (id / 8 % 4 * 2) + (id / 32 % 2);
  }
  __device__ int Word(int quad) const {
    return k_stride_ == 1 ? threadIdx.x % 8 : (threadIdx.x / kEdge<T> * kQuads) + quad;
  }

  template <class Body>
  __device__ static void ForEachElement(Body body) {
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) body(i / 4, i % 4);
  }

  // Byte `plane` of each element. Two planes share the first round of permutations.
  __device__ static uint32_t Bytes(const Vector<T, 4>& quad, int plane) {
    const auto word = [&](int i) { return static_cast<uint32_t>(quad.at[i] >> (plane / 4 * 32)); };
    const uint32_t pairs = plane % 4 < 2 ? 0x5140 : 0x7362;
    return __byte_perm(__byte_perm(word(0), word(1), pairs), __byte_perm(word(2), word(3), pairs),
                       plane % 2 == 0 ? 0x5410 : 0x7632);
  }

  const int64_t k_stride_;
  const bool aligned_;
  const T* next_[kQuads];
  Vector<T, 4> quads_[kQuads];
};

// Loads four matrices of 8 x 16 bytes for the warp. Each thread names one row.
__device__ void LoadFragment(uint32_t (&to)[4], const uint32_t* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
}

// Without .satfinite, the sums wrap.
__device__ void MultiplyAdd(uint32_t (&d)[4], const uint32_t (&a)[4], const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// A warp's part of D: kDown x kAcross tiles of 16 x 8, of which each thread has four elements.
template <class T>
class WarpSums {
 public:
  __device__ void Add(const Planes<T>& a, const Planes<T>& bt) {
    uint32_t b_bytes[kAcross / 2][kPlanes<T>][4];
#pragma unroll
    for (int j = 0; j < kAcross / 2; ++j) {
      const int row = col_ + (16 * j) + (lane_ / 16 * 8) + (lane_ % 8);
      Load(b_bytes[j], &bt.words[row][lane_ / 8 % 2 * 4]);
    }
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      uint32_t a_bytes[kPlanes<T>][4];
      Load(a_bytes, &a.words[row_ + (16 * i) + (lane_ % 16)][lane_ / 16 * 4]);
      AddRow(sums_[i], a_bytes, b_bytes);
    }
  }

  __device__ void Write(const Tile& d, const Shape& origin, bool accumulate) const {
#pragma unroll
    for (int n = 0; n < kDown * kAcross * 4; ++n) {
      const int i = n / 4 / kAcross;
      const int j = n / 4 % kAcross;
      const Shape at = Offset(origin, row_ + (16 * i) + (n / 2 % 2 * 8) + (lane_ / 4),
                              col_ + (8 * j) + (lane_ % 4 * 2) + (n % 2));
      if (!Inside(d, at)) continue;
      T& element = reinterpret_cast<T*>(d.base)[d.view.Index(at)];
      element = accumulate ? element + sums_[i][j][n % 4] : sums_[i][j][n % 4];
    }
  }

 private:
  static constexpr int kDown = kEdge<T> / 2 / 16;
  static constexpr int kAcross = kEdge<T> / 4 / 8;
  using Fragments = uint32_t[kPlanes<T>][4];

  __device__ static void Load(Fragments& to, const uint32_t* row) {
#pragma unroll
    for (int plane = 0; plane < kPlanes<T>; ++plane) LoadFragment(to[plane], row + (8 * plane));
  }

  // Horner's rule over the powers of 256, in 32 bits. The top four powers may wrap there. Below
  // them, the products of two powers together stay under 2^32, and are added in full.
  __device__ static void AddRow(T (&sums)[kAcross][4], const Fragments& a,
                                const Fragments (&b)[kAcross / 2]) {
    uint32_t parts[kAcross][4] = {};
#pragma unroll
    for (int power = kPlanes<T> - 1; power >= 0; --power) {
#pragma unroll
      for (int n = 0; n < (power + 1) * kAcross; ++n) {
        const int plane = n / kAcross;
        const int j = n % kAcross;
        MultiplyAdd(parts[j], a[plane], &b[j / 2][power - plane][j % 2 * 2]);
      }
      const bool add = power <= kPlanes<T> - 4 && power % 2 == 0;
#pragma unroll
      for (int n = 0; n < 4 * kAcross; ++n) {
        uint32_t& part = parts[n / 4][n % 4];
        if (add) sums[n / 4][n % 4] += T{part} << (8 * power);
        part = add ? 0 : part << 8;
      }
    }
  }

  const int lane_ = threadIdx.x % 32;
  const int row_ = threadIdx.x / 128 * (kEdge<T> / 2);
  const int col_ = threadIdx.x / 32 % 4 * (kEdge<T> / 4);
  T sums_[kDown][kAcross][4] = {};
};

#endif

// T is unsigned, and `bt` is B transposed. While one pair of Planes is multiplied, the next is
// read.
template <class T>
__global__ void __launch_bounds__(kThreads)
    ByteKernel(const Tile d, const Tile a, const Tile bt, const bool accumulate,
               const Grid<kEdge<T>> grid) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ uint4 shared[];
  Planes<T>* const planes = reinterpret_cast<Planes<T>*>(shared);
  const Shape origin = grid.OriginInBands();
  Stager<T> a_stager(a, origin.batch, origin.rows);
  Stager<T> b_stager(bt, origin.batch, origin.cols);
  WarpSums<T> sums;
  int64_t left = a.view.shape.cols;
  a_stager.Read(left);
  b_stager.Read(left);
  for (int turn = 0; left > 0; turn ^= 2) {
    a_stager.Write(planes[turn]);
    b_stager.Write(planes[turn + 1]);
    left -= kDepth;
    a_stager.Read(left);
    b_stager.Read(left);
    __syncthreads();
    sums.Add(planes[turn], planes[turn + 1]);
  }
  sums.Write(d, origin, accumulate);
#endif
}

template <class T>
cudaError_t Launch(const Multiply& op, cudaStream_t stream) {
  constexpr int kSharedBytes = 4 * sizeof(Planes<T>);
  const cudaError_t status = cudaFuncSetAttribute(
      ByteKernel<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  if (status != cudaSuccess) return status;
  const Grid<kEdge<T>> grid(op.d.view.shape);
  ByteKernel<T><<<grid.blocks, kThreads, kSharedBytes, stream>>>(op.d, op.a, op.b.Transposed(),
                                                                 op.accumulate, grid);
  return cudaGetLastError();
}

}  // namespace

bool HasByteKernel() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, ByteKernel<uint32_t>) == cudaSuccess &&
         attributes.ptxVersion >= 80;
}

cudaError_t LaunchByteMultiply(const Multiply& op, cudaStream_t stream) {
  return op.d.view.type == ElementType::kI32 ? Launch<uint32_t>(op, stream)
                                             : Launch<uint64_t>(op, stream);
}

}  // namespace gemm
