#include "server/device/cuda/cuda_device.h"

#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/rig.h"

namespace gemm::test {
namespace {

TEST(GpuDevice, AnOrdinalThatDoesNotExistIsNamed) {
  SKIP_WITHOUT_GPU();
  EXPECT_REFUSED(OpenCudaDevice(1000, 1), "--devices names GPU 1000");
}

TEST(GpuDevice, RunningOutOfMemoryIsRecoverable) {
  SKIP_WITHOUT_GPU();
  Rig rig({.cuda = true});
  EXPECT_ERROR(rig.device().device_allocator().Allocate(int64_t{1} << 45), kOverloaded, "32 TiB");
  const TestMatrix threes = TestMatrix::Filled(ElementType::kI32, {1, 2, 2}, 3);
  TestProduct product{threes, threes, threes};
  rig.Run(product);
  EXPECT_THAT(product.out.Values(), testing::Each(18));
}

// Rows further apart than cudaMemcpy2D and cuBLASLt allow.
TEST(GpuDevice, HugeLeadingDimension) {
  SKIP_WITHOUT_GPU();
  SKIP_UNLESS_HUGE_IS_ASKED_FOR();
  Rig rig({.cuda = true, .device_bytes = 8 * kGiB});
  constexpr int64_t kLeading = (int64_t{1} << 30) + 8;
  const TestMatrix ones = TestMatrix::Filled(ElementType::kF16, {1, 8, 8}, 1);
  for (const bool stored : {false, true}) {
    TestProduct product{ones, ones, {ElementType::kF16, {1, 2, 8}}};
    const BufferSpec spec{(kLeading + 8) * 2, stored};
    const BufferPtr a = rig.store().CreateBuffers(std::array{spec})[0];
    std::fill_n(reinterpret_cast<F16*>(a->data()), 8, F16(1));
    std::fill_n(reinterpret_cast<F16*>(a->data()) + kLeading, 8, F16(2));
    a->Settle();
    const BufferPtr b = rig.NewBuffer(ones);
    b->Settle();
    ProductRequest request = product.Request();
    request.inputs[kA] = {
        {.type = ElementType::kF16, .rows = 2, .cols = 8, .leading_dimension = kLeading},
        a->size()};
    rig.Run(
        {.product = Canonicalize(request), .inputs = {a, b}, .output = rig.NewBuffer(product.out)},
        product);
    EXPECT_EQ(product.out.Values().front(), 8);
    EXPECT_EQ(product.out.Values().back(), 16);
  }
}

}  // namespace
}  // namespace gemm::test
