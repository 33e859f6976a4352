// Which products an H100 multiplies by way of planes.
#include <gtest/gtest.h>

#include "server/device/cuda/cuda_traits.h"
#include "server/engine/tiling.h"

namespace gemm::test {
namespace {

constexpr Residency kStoredAndSplittable{{true, true}, true, {true, true}, true};
constexpr Residency kLentAndSplittable{.may_split = true};

bool TakesPlanes(ElementType type, const Shape& d, int64_t k, const Residency& residency,
                 bool tf32 = false) {
  const DeviceTraits h100 = TraitsOf({.capability = 90,
                                      .multiprocessors = 132,
                                      .f32_per_f64 = 2,
                                      .memory_bytes_per_second = 3'352'320'000'000,
                                      .plane_kernels = PlaneKernels::kHopper},
                                     {});
  ProductRequest request{.settings = {.tf32 = tf32}};
  const auto packed = [&](int64_t rows, int64_t cols) {
    return SizedView{{.type = type, .rows = rows, .cols = cols, .batch = d.batch},
                     d.batch * rows * cols * SizeOf(type)};
  };
  request.inputs[kA] = packed(d.rows, k);
  request.inputs[kB] = packed(k, d.cols);
  return ChooseTiling(Canonicalize(request), h100, residency, 16 * kGiB).kernel.planes;
}

TEST(SplittingPays, ForLargeProductsOfEachTypeThatHasPlanes) {
  using enum ElementType;
  for (const ElementType type : {kF32, kC64, kI32, kI64}) {
    EXPECT_TRUE(TakesPlanes(type, {1, 2048, 2048}, 2048, kStoredAndSplittable));
    EXPECT_TRUE(TakesPlanes(type, {32, 512, 512}, 1024, kStoredAndSplittable));
    EXPECT_TRUE(TakesPlanes(type, {1, 4096, 4096}, 4096, kLentAndSplittable));
    EXPECT_FALSE(TakesPlanes(type, {1, 8192, 8192}, 8192, {}));
  }
  EXPECT_FALSE(TakesPlanes(kF64, {1, 8192, 8192}, 8192, kStoredAndSplittable));
  EXPECT_FALSE(TakesPlanes(kF32, {1, 8192, 8192}, 8192, kStoredAndSplittable, true));
}

TEST(SplittingPays, NotWhereTilesWouldBeFewOrEmptyOrCopiesTakeLonger) {
  constexpr ElementType kType = ElementType::kF32;
  EXPECT_FALSE(TakesPlanes(kType, {1, 512, 512}, 512, kStoredAndSplittable));
  EXPECT_FALSE(TakesPlanes(kType, {1, 512, 512}, 100'000, kStoredAndSplittable));
  EXPECT_FALSE(TakesPlanes(kType, {1, 35, 8457}, 4096, kStoredAndSplittable));
  EXPECT_FALSE(TakesPlanes(kType, {1, 8192, 8192}, 16, kStoredAndSplittable));
  EXPECT_FALSE(TakesPlanes(kType, {4096, 32, 32}, 512, kStoredAndSplittable));
  EXPECT_FALSE(TakesPlanes(kType, {1, 2048, 2048}, 2048, kLentAndSplittable));
}

}  // namespace
}  // namespace gemm::test
