#include <cstdint>

#include "server/device/cuda/kernels.h"

namespace gemm {
namespace {

constexpr int kThreads = 256;

template <class Word>
__global__ void CopyKernel(std::byte* to, const std::byte* from, int64_t words,
                           CopyRuns::Repeat rows) {
  const int64_t index = (int64_t{blockIdx.x} * kThreads) + threadIdx.x;
  const int64_t row = index / words;
  if (row >= rows.count) return;
  reinterpret_cast<Word*>(to + (row * rows.to_pitch))[index % words] =
      reinterpret_cast<const Word*>(from + (row * rows.from_pitch))[index % words];
}

template <class Word>
cudaError_t Launch(std::byte* to, const std::byte* from, int64_t width,
                   const CopyRuns::Repeat& rows, cudaStream_t stream) {
  const int64_t words = width / int64_t{sizeof(Word)};
  const auto blocks = static_cast<unsigned>(((words * rows.count) + kThreads - 1) / kThreads);
  CopyKernel<Word><<<blocks, kThreads, 0, stream>>>(to, from, words, rows);
  return cudaGetLastError();
}

}  // namespace

cudaError_t LaunchCopy(std::byte* to, const std::byte* from, int64_t width,
                       const CopyRuns::Repeat& rows, cudaStream_t stream) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) |
                         static_cast<uintptr_t>(width | rows.to_pitch | rows.from_pitch);
  return bits % sizeof(uint64_t) == 0 ? Launch<uint64_t>(to, from, width, rows, stream)
                                      : Launch<uint8_t>(to, from, width, rows, stream);
}

}  // namespace gemm
