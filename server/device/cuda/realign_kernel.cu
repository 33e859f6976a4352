// The Repack that changes only the leading dimension and the padding, at the speed of a copy.
#include <cstdint>

#include "server/device/cuda/kernels.h"

namespace gemm {
namespace {

constexpr int kThreads = 256;

// What one thread writes: 16 aligned bytes of a row.
template <class Word>
struct alignas(16) Chunk {
  static constexpr int kWords = 16 / sizeof(Word);
  Word words[kWords];
};

// Both tiles are row-major. A step is far too small for its chunks to pass 32 bits.
template <class Word>
__global__ void RealignKernel(const Tile to, const Tile from, const unsigned chunks_in_row) {
  constexpr int kWords = Chunk<Word>::kWords;
  const unsigned id = (blockIdx.x * kThreads) + threadIdx.x;
  const unsigned line = id / chunks_in_row;
  const auto rows = static_cast<unsigned>(to.view.shape.rows);
  const Shape at{line / rows, line % rows, 0};
  if (at.batch >= to.view.shape.batch) return;

  const int64_t start = to.view.Index(at);
  const int64_t first = (int64_t{id % chunks_in_row} * kWords) - (start & (kWords - 1));
  Word* target = reinterpret_cast<Word*>(to.base) + start + first;
  const Word* source = reinterpret_cast<const Word*>(from.base) + from.view.Index(at) + first;
  const int64_t given = at.rows < from.view.shape.rows ? from.view.shape.cols : 0;
  if (first >= 0 && first + kWords <= given) {
    Chunk<Word> chunk;
#pragma unroll
    for (int i = 0; i < kWords; ++i) chunk.words[i] = source[i];
    *reinterpret_cast<uint4*>(target) = *reinterpret_cast<const uint4*>(&chunk);
    return;
  }
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    if (first + i < 0 || first + i >= to.view.shape.cols) continue;
    target[i] = first + i < given ? source[i] : 0;
  }
}

template <class Word>
cudaError_t Launch(const Tile& to, const Tile& from, cudaStream_t stream) {
  const Shape& shape = to.view.shape;
  const int64_t chunks = (shape.cols + (2 * (Chunk<Word>::kWords - 1))) / Chunk<Word>::kWords;
  const int64_t blocks = ((shape.batch * shape.rows * chunks) + kThreads - 1) / kThreads;
  RealignKernel<Word><<<static_cast<unsigned>(blocks), kThreads, 0, stream>>>(
      to, from, static_cast<unsigned>(chunks));
  return cudaGetLastError();
}

}  // namespace

bool OnlyRealigns(const Repack& op) {
  const Strided& to = op.to.view;
  const Strided& from = op.from.view;
  const auto stride =
      to.layout() == Layout::kRowMajor ? &Strided::col_stride : &Strided::row_stride;
  return to.type == from.type && op.round_to == to.type && SizeOf(to.type) <= 4 &&
         to.*stride == 1 && from.*stride == 1;
}

cudaError_t LaunchRealign(const Repack& op, cudaStream_t stream) {
  const bool by_rows = op.to.view.layout() == Layout::kRowMajor;
  const Tile to = by_rows ? op.to : op.to.Transposed();
  const Tile from = by_rows ? op.from : op.from.Transposed();
  switch (SizeOf(to.view.type)) {
    case 1: return Launch<uint8_t>(to, from, stream);
    case 2: return Launch<uint16_t>(to, from, stream);
    default: return Launch<uint32_t>(to, from, stream);
  }
}

}  // namespace gemm
