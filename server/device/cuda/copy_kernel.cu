#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "server/device/cuda/copy_kernel.h"

namespace gemm {
namespace {

constexpr uint32_t kThreads = 256;
constexpr uint32_t kMostBlocksForAnEntry = 256;

// Runs of words, repeated in two dimensions.
struct Entry {
  std::byte* to;
  const std::byte* from;
  int64_t to_pitch[2];
  int64_t from_pitch[2];
  uint32_t word_bytes;
  uint32_t run_words;
  uint32_t inner_count;
  uint32_t words;
};

// It travels as the kernel's argument, which may have 4 KiB. A short one launches sooner.
template <size_t kSize>
struct Table {
  Entry entries[kSize];
};
constexpr size_t kShortTable = 4;
constexpr size_t kLongTable = 4 * 1024 / sizeof(Entry);

template <class Word>
__device__ void CopyWords(const Entry& entry) {
  for (uint32_t i = (blockIdx.x * kThreads) + threadIdx.x; i < entry.words;
       i += gridDim.x * kThreads) {
    const uint32_t run = i / entry.run_words;
    const uint32_t inner = run % entry.inner_count;
    const uint32_t outer = run / entry.inner_count;
    std::byte* to = entry.to + (inner * entry.to_pitch[0]) + (outer * entry.to_pitch[1]);
    const std::byte* from =
        entry.from + (inner * entry.from_pitch[0]) + (outer * entry.from_pitch[1]);
    reinterpret_cast<Word*>(to)[i % entry.run_words] =
        reinterpret_cast<const Word*>(from)[i % entry.run_words];
  }
}

template <size_t kSize>
__global__ void CopyKernel(const __grid_constant__ Table<kSize> table) {
  const Entry& entry = table.entries[blockIdx.y];
  switch (entry.word_bytes) {
    case 16: return CopyWords<uint4>(entry);
    case 8: return CopyWords<uint64_t>(entry);
    case 4: return CopyWords<uint32_t>(entry);
    case 2: return CopyWords<uint16_t>(entry);
    default: return CopyWords<uint8_t>(entry);
  }
}

template <size_t kSize>
cudaError_t Launch(std::span<const Entry> entries, cudaStream_t stream) {
  Table<kSize> table{};
  std::copy(entries.begin(), entries.end(), table.entries);
  uint32_t words = 0;
  for (const Entry& entry : entries) words = std::max(words, entry.words);
  const dim3 blocks(std::min((words + kThreads - 1) / kThreads, kMostBlocksForAnEntry),
                    static_cast<unsigned>(entries.size()));
  CopyKernel<<<blocks, kThreads, 0, stream>>>(table);
  return cudaGetLastError();
}

// FindRuns follows the order of its first view.
CopyRuns RunsInHostOrder(const TileCopy& copy, cudaMemcpyKind kind) {
  if (kind == cudaMemcpyDeviceToHost) return FindRuns(copy.to.view, copy.from.view);
  CopyRuns runs = FindRuns(copy.from.view, copy.to.view);
  for (CopyRuns::Repeat& repeat : runs.repeats) std::swap(repeat.to_pitch, repeat.from_pitch);
  return runs;
}

// For the first two of the repeats.
Entry EntryOf(std::byte* to, const std::byte* from, const CopyRuns& runs) {
  const CopyRuns::Repeat& inner = runs.repeats[0];
  const CopyRuns::Repeat& outer = runs.repeats[1];
  const int64_t bits = reinterpret_cast<intptr_t>(to) | reinterpret_cast<intptr_t>(from) |
                       runs.run_bytes | inner.to_pitch | inner.from_pitch | outer.to_pitch |
                       outer.from_pitch | int64_t{sizeof(uint4)};
  const int64_t word_bytes = bits & -bits;
  const int64_t run_words = runs.run_bytes / word_bytes;
  return {.to = to,
          .from = from,
          .to_pitch = {inner.to_pitch, outer.to_pitch},
          .from_pitch = {inner.from_pitch, outer.from_pitch},
          .word_bytes = static_cast<uint32_t>(word_bytes),
          .run_words = static_cast<uint32_t>(run_words),
          .inner_count = static_cast<uint32_t>(inner.count),
          .words = static_cast<uint32_t>(run_words * inner.count * outer.count)};
}

}  // namespace

cudaError_t LaunchCopies(std::span<const TileCopy> copies, cudaMemcpyKind kind,
                         cudaStream_t stream) {
  std::array<Entry, kLongTable> entries;
  size_t count = 0;
  for (const TileCopy& copy : copies) {
    const CopyRuns runs = RunsInHostOrder(copy, kind);
    const CopyRuns::Repeat& outermost = runs.repeats[2];
    for (int64_t i = 0; i < outermost.count; ++i) {
      if (count == kLongTable) {
        const cudaError_t status = Launch<kLongTable>(entries, stream);
        if (status != cudaSuccess) return status;
        count = 0;
      }
      entries[count++] = EntryOf(copy.to.first() + (i * outermost.to_pitch),
                                 copy.from.first() + (i * outermost.from_pitch), runs);
    }
  }
  const std::span<const Entry> rest(entries.data(), count);
  return count <= kShortTable ? Launch<kShortTable>(rest, stream)
                              : Launch<kLongTable>(rest, stream);
}

}  // namespace gemm
