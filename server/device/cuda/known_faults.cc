#include "server/device/cuda/known_faults.h"

#include <array>

#include "common/base/text.h"

namespace gemm {
namespace {

// 5807900: from 12.8 on, algorithm 66 can answer wrongly beside another kernel that uses tensor
// memory, as a product on another lane does. These are the fixes for each line of releases.
std::optional<CublasVersion> MissingTensorMemoryFix(const GpuInfo& gpu) {
  constexpr auto kFixes =
      std::to_array<CublasVersion>({{12, 8, 5}, {12, 9, 2}, {13, 1, 1}, {13, 2, 2}});
  if (gpu.generation() != 10 && gpu.generation() != 11) return std::nullopt;
  for (const CublasVersion& fix : kFixes) {
    if (gpu.cublas < fix) return fix;
    if (gpu.cublas.major == fix.major && gpu.cublas.minor == fix.minor) break;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> WhyUnusable(const GpuInfo& gpu) {
  const std::string which = Cat("GPU ", gpu.ordinal, " (", gpu.name, ")");
  if (gpu.capability < 75) {
    return Cat(which, " is too old: it has compute capability ", gpu.generation(), ".",
               gpu.capability % 10, ", and gemmd needs 7.5");
  }
  if (const std::optional<CublasVersion> fix = MissingTensorMemoryFix(gpu)) {
    return Cat("on ", which, ", cuBLAS ", gpu.cublas,
               " can give wrong results when products run at once (NVIDIA's issue 5807900); ",
               "install cuBLAS ", *fix, fix->major == 13 ? ", or 13.3 or later" : "");
  }
  return std::nullopt;
}

Workarounds WorkaroundsFor(const GpuInfo& gpu) {
  using enum ElementType;
  Workarounds workarounds;
  const CublasVersion& version = gpu.cublas;
  const auto note = [&](const char* effect, const char* issue, const CublasVersion& fix) {
    workarounds.notes.push_back(Cat(effect, ", which is slower, to avoid NVIDIA's issue ", issue,
                                    " in cuBLAS ", version, "; cuBLAS ", fix, " does not have it"));
  };

  // Wrong results from i8 operands.
  if (constexpr CublasVersion kFix{13, 0, 2}; version < kFix) {
    workarounds.widened.push_back(kI8);
    note("i8 is multiplied as i32", "CUB-8874", kFix);
  }
  // Illegal accesses with fp8 on GeForce GPUs, and with 16-bit operands on DGX Spark.
  if (constexpr CublasVersion kFix{13, 3, 0}; version < kFix) {
    if (gpu.capability == 121) {
      workarounds.widened.insert(workarounds.widened.end(), {kF8E4M3, kF16, kBF16});
      note("f16, bf16 and fp8 are multiplied as f32", "5846563", kFix);
    } else if (gpu.capability == 89 || gpu.capability == 120) {
      workarounds.widened.push_back(kF8E4M3);
      note("f8e4m3 is multiplied as f16", "5846563", kFix);
    }
  }
  if (gpu.generation() == 12) {
    // Reads out of bounds, which can end the process's use of the GPU.
    if (constexpr CublasVersion kFix{13, 7, 0};
        version >= CublasVersion{13, 1, 0} && version < kFix) {
      workarounds.splits_shared_batches = true;
      note("some batches that share a factor run one matrix at a time", "6040940", kFix);
    }
    // CUB-10445: wrong results from a matrix times a vector, beyond 3,145,680 elements of D.
    if (version == CublasVersion{13, 6, 0}) workarounds.max_edge = int64_t{1} << 21;
  }
  // 6862950, which no release has fixed: with a part of a Hopper GPU, algorithm 66 can answer
  // wrongly in clusters of four or more blocks. The server of MPS can set that part unseen.
  workarounds.small_clusters_only =
      gpu.mps && gpu.capability == 90 && version >= CublasVersion{12, 6, 3};
  return workarounds;
}

LtAlgorithm WithSoundSettings(LtAlgorithm algorithm, int64_t k, const Workarounds& workarounds) {
  if (algorithm.id != 66) return algorithm;
  // 6580689: it can answer wrongly if its split does not divide k.
  while (algorithm.splits_of_k > 1 && k % algorithm.splits_of_k != 0) --algorithm.splits_of_k;
  if (workarounds.small_clusters_only) algorithm.small_cluster = true;
  return algorithm;
}

}  // namespace gemm
