// Gives libFuzzer's inputs to the target that GEMM_FUZZ_TARGET names.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tests/fuzz/targets.h"
#include "tests/support/random.h"

#ifdef GEMM_FUZZ_RANDOM_TAILS
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// libFuzzer keeps the shortest input that takes each path, so its numbers drift towards zero.
// Faults in arithmetic need large ones, which a random tail brings back.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  gemm::test::Random random(seed);
  if (!random.OneIn(4)) return LLVMFuzzerMutate(data, size, max_size);
  const size_t kept = random.OneIn(2) ? 0 : random.Bits() % (std::min(size, max_size) + 1);
  std::generate(data + kept, data + max_size, [&] { return static_cast<uint8_t>(random.Bits()); });
  return max_size;
}
#endif

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Nothing catches it, so libFuzzer saves the input and stops.
  GTEST_FLAG_SET(throw_on_failure, true);
  gemm::test::GEMM_FUZZ_TARGET({data, size});
  return 0;
}
