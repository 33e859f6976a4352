// Algorithms of cuBLASLt that must not be used. Pure, and needs no CUDA header.
#pragma once

#include <cstdint>

namespace gemm {

struct LtAlgorithm {
  int32_t id = 0;
  int32_t splits_of_k = 0;
};

/// CUDA's release notes, 6580689: algorithm 66 can answer wrongly if its split does not divide k.
constexpr bool KnownToBeWrong(const LtAlgorithm& algorithm, int64_t k) {
  return algorithm.id == 66 && algorithm.splits_of_k > 1 && k % algorithm.splits_of_k != 0;
}

/// The most splits, up to its own, with which it is not known to be wrong.
constexpr int32_t SoundSplits(LtAlgorithm algorithm, int64_t k) {
  while (KnownToBeWrong(algorithm, k)) --algorithm.splits_of_k;
  return algorithm.splits_of_k;
}

}  // namespace gemm
