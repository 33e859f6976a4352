#include "server/device/cuda/cuda_device.h"

#include "server/engine/self_check.h"
#include "server/engine/tiling.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/reference.h"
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

// T is unsigned. With `extreme`, every byte of every element makes the largest product.
template <class T>
void ExpectWrappingProduct(Rig& rig, ElementType type, const Shape& d, int64_t k, bool extreme,
                           Random& random) {
  constexpr T kTop = T{1} << ((8 * sizeof(T)) - 1);
  const auto matrix = [&](int64_t rows, int64_t cols, std::vector<T>& values) {
    TestMatrix result = TestMatrix::Scattered(type, {1, rows, cols}, random);
    values.resize(rows * cols);
    result.Fill([&](const Shape& at) {
      T& value = values[(at.rows * cols) + at.cols];
      const auto any = static_cast<T>(random.Bits());
      value = extreme ? ~T{0} : random.From<T>({any, any, any, kTop, kTop - 1, ~T{0}});
      return Wide(static_cast<std::make_signed_t<T>>(value));
    });
    return result;
  };
  std::vector<T> a;
  std::vector<T> b;
  TestProduct product{.a = matrix(d.rows, k, a),
                      .b = matrix(k, d.cols, b),
                      .out = TestMatrix::Scattered(type, d, random),
                      .stored = {random.OneIn(2), random.OneIn(2)}};
  rig.Run(product);
  int64_t wrong = 0;
  ForEachIndex(d, [&](const Shape& at) {
    T sum = 0;
    for (int64_t i = 0; i < k; ++i) sum += a[(at.rows * k) + i] * b[(i * d.cols) + at.cols];
    wrong += product.out.Get(at) != Wide(static_cast<std::make_signed_t<T>>(sum)) ? 1 : 0;
  });
  EXPECT_EQ(wrong, 0) << product.Describe();
  EXPECT_TRUE(product.out.PaddingIsIntact());
}

TEST(GpuDevice, IntegersOfFullRangeWrapExactlyOnTheTensorCores) {
  SKIP_WITHOUT_GPU();
  Rig rig({.cuda = true});
  Random random(1);
  const auto both = [&](const Shape& d, int64_t k, bool extreme) {
    ExpectWrappingProduct<uint32_t>(rig, ElementType::kI32, d, k, extreme, random);
    ExpectWrappingProduct<uint64_t>(rig, ElementType::kI64, d, k, extreme, random);
  };
  for (int i = 0; i < 24; ++i) {
    const int64_t unit = i % 3 == 0 ? 4 : 1;  // Rows of whole quads are read by wider loads.
    const auto size = [&] { return RoundUp(random.Between(33, 270), unit); };
    both({1, size(), size()}, size(), i % 8 == 7);
  }
  both({1, 33, 2113}, 4201, true);  // Too wide for its k to be split.
}

TEST(GpuDevice, IntegersWrapExactlyWhenKIsSplit) {
  SKIP_WITHOUT_GPU();
  Rig rig({.cuda = true});
  Random random(4);
  for (const Shape& d : {Shape{1, 1, 1}, Shape{1, 3, 70}, Shape{1, 33, 35}}) {
    for (const int64_t k : {511, 512, 4097, 70'001}) {
      ExpectWrappingProduct<uint32_t>(rig, ElementType::kI32, d, k, k == 70'001, random);
      ExpectWrappingProduct<uint64_t>(rig, ElementType::kI64, d, k, k == 70'001, random);
      ExpectWrappingProduct<uint64_t>(rig, ElementType::kI64, d, k + 256, false, random);
    }
  }
}

// Large enough for aligned copies to pay.
TEST(GpuDevice, HalfPrecisionInOddShapesIsAlignedAndStaysExact) {
  SKIP_WITHOUT_GPU();
  Rig rig({.cuda = true});
  Random random(2);
  for (int i = 0; i < 8; ++i) {
    const ElementType type = i % 2 == 0 ? ElementType::kF16 : ElementType::kBF16;
    const auto matrix = [&](int64_t rows, int64_t cols) {
      TestMatrix result = TestMatrix::Scattered(type, {1, rows, cols}, random);
      result.Fill([&](const Shape&) { return Wide(random.Between(-2, 2)); });
      return result;
    };
    const auto size = [&] { return random.Between(1250, 1350) | 1; };
    const Shape d{1, size(), size()};
    const int64_t k = size();
    TestProduct product{.a = matrix(d.rows, k),
                        .b = matrix(k, d.cols),
                        .out = {type, d, i < 4 ? Layout::kRowMajor : Layout::kColMajor},
                        .settings = {.alpha = 2, .compute_type = type},
                        .stored = {i % 4 != 0, i % 3 != 0},
                        .exact = true};
    const Tiling tiling =
        ChooseTiling(Canonicalize(product.Request()), rig.device().traits(), {}, kGiB);
    EXPECT_TRUE(tiling.realigns || tiling.kernel.fast_multiple == 1);
    rig.Run(product);
    EXPECT_TRUE(MatchesReference(product, true));
  }
}

// cuBLASLt offers only algorithms that split such a k, and mostly not evenly.
TEST(GpuDevice, NarrowTypesWithALongKStayExact) {
  SKIP_WITHOUT_GPU();
  using enum ElementType;
  Rig rig({.cuda = true});
  Random random(3);
  for (const ElementType type : {kF8E4M3, kF16, kBF16}) {
    for (const int64_t k : {65'537, 65'552, 200'016, 524'288}) {
      const auto matrix = [&](int64_t rows, int64_t cols) {
        TestMatrix result(type, {1, rows, cols}, Layout::kRowMajor);
        result.Fill([&](const Shape&) { return Wide(random.Between(-1, 1)); });
        return result;
      };
      TestProduct product{.a = matrix(8, k),
                          .b = matrix(k, 8),
                          .out = {kF32, {1, 8, 8}, Layout::kRowMajor},
                          .settings = {.compute_type = type},
                          .exact = true};
      rig.Run(product);
      EXPECT_TRUE(MatchesReference(product, true));
    }
  }
}

// The workarounds and the steps of other GPUs are valid on this one too.
TEST(GpuDevice, ProductsAreRightWithTheChoicesForOtherGpus) {
  SKIP_WITHOUT_GPU();
  const GpuInfo real = DescribeGpu(0);
  EXPECT_GE(real.cublas, (CublasVersion{12, 0, 0}));
  EXPECT_GT(real.f32_per_f64, 1);
  const std::vector<GpuInfo> others = {
      {.capability = 75, .multiprocessors = 8, .f32_per_f64 = 32, .cublas = {12, 9, 1}},
      {.capability = 121, .multiprocessors = 48, .f32_per_f64 = 64, .cublas = {13, 1, 0}}};
  for (const GpuInfo& gpu : others) {
    Rig rig({.cuda = true, .gpu = gpu});
    EXPECT_NO_THROW(CheckDevice(rig.device()));
    Random random(5);
    for (int i = 0; i < 440; ++i) {
      TestProduct product =
          RandomProduct(kElementTypes.at(i % kElementTypes.size()), 0, i < 22 ? 900 : 50, random);
      rig.Run(product);
      ASSERT_TRUE(MatchesReference(product, true)) << "capability " << gpu.capability;
    }
  }
}

// For many of these shapes, cuBLASLt prefers large clusters on Hopper.
TEST(GpuDevice, NarrowTypesStayExactWithTheAlgorithmsThatMpsAllows) {
  SKIP_WITHOUT_GPU();
  using enum ElementType;
  GpuInfo gpu = DescribeGpu(0);
  gpu.mps = true;
  Rig rig({.cuda = true, .gpu = gpu});
  Random random(6);
  for (int i = 0; i < 120; ++i) {
    const ElementType type = random.From({kF8E4M3, kF16, kBF16});
    const auto matrix = [&](int64_t rows, int64_t cols) {
      TestMatrix result(type, {1, rows, cols}, random.From({Layout::kRowMajor, Layout::kColMajor}));
      result.Fill([&](const Shape&) { return Wide(random.Between(-1, 1)); });
      return result;
    };
    const bool long_k = i % 10 == 0;
    const auto edge = [&] { return long_k ? 16 : random.From<int64_t>({16, 64, 256, 1000}); };
    const Shape d{1, edge(), edge()};
    const int64_t k = long_k ? 65'552 : random.From<int64_t>({64, 512, 2048});
    TestProduct product{.a = matrix(d.rows, k),
                        .b = matrix(k, d.cols),
                        .out = {random.From({kF32, DefaultResultType(type)}), d},
                        .settings = {.compute_type = type},
                        .exact = true};
    rig.Run(product);
    ASSERT_TRUE(MatchesReference(product, true));
  }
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
    const BufferPtr a = rig.NewBuffers(spec)[0];
    std::fill_n(reinterpret_cast<F16*>(a->data()), 8, F16(1));
    std::fill_n(reinterpret_cast<F16*>(a->data()) + kLeading, 8, F16(2));
    a->Settle();
    const BufferPtr b = rig.NewBuffer(ones);
    b->Settle();
    ProductRequest request = product.Request();
    request.inputs[kA] = {
        {.type = ElementType::kF16, .rows = 2, .cols = 8, .leading_dimension = kLeading},
        a->size()};
    rig.Run({.product = Canonicalize(request),
             .inputs = {a, b, nullptr, nullptr, nullptr, nullptr},
             .outputs = {rig.NewBuffer(product.out)}},
            product);
    EXPECT_EQ(product.out.Values().front(), 8);
    EXPECT_EQ(product.out.Values().back(), 16);
  }
}

}  // namespace
}  // namespace gemm::test
