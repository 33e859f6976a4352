// Small inputs with their right answers, each standing for a kind of fault.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tests/products/product_test.h"

namespace gemm::test {
namespace {

using enum ElementType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Pointwise;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

TestMatrix Filled(ElementType type, int64_t rows, int64_t cols, double value) {
  return TestMatrix::Filled(type, {1, rows, cols}, value);
}

TestMatrix Out(ElementType type, int64_t rows, int64_t cols) { return {type, {1, rows, cols}}; }

TestMatrix Identity(ElementType type, int64_t size) {
  TestMatrix matrix = Filled(type, size, size, 0);
  for (int64_t i = 0; i < size; ++i) matrix.Set({0, i, i}, 1);
  return matrix;
}

// Element i, counted row by row, is i * step; stored transposed if asked.
TestMatrix Ramp(ElementType type, const Shape& shape, long double step,
                Layout layout = Layout::kRowMajor, bool transposed = false) {
  TestMatrix matrix(type, transposed ? Shape{1, shape.cols, shape.rows} : shape, layout);
  matrix.Fill([&](const Shape& at) {
    const int64_t i = transposed ? (at.cols * shape.cols) + at.rows
                                 : (((at.batch * shape.rows) + at.rows) * shape.cols) + at.cols;
    return static_cast<long double>(i) * step;
  });
  return matrix;
}

TEST_P(ProductTest, AllLayoutsAndTransposesAgree) {
  for (unsigned bits = 0; bits < 32; ++bits) {
    const auto bit = [&](unsigned index) { return ((bits >> index) & 1U) != 0; };
    const auto layout = [&](unsigned index) {
      return bit(index) ? Layout::kColMajor : Layout::kRowMajor;
    };
    TestProduct product{Ramp(kF64, {1, 3, 4}, 0.1L, layout(0), bit(1)),
                        Ramp(kF64, {1, 4, 5}, 1.1L, layout(2), bit(3)),
                        {kF64, {1, 3, 5}, layout(4)},
                        {.transpose_a = bit(1), .transpose_b = bit(3)}};
    Multiply(product);
    std::vector<double> first_row = product.out.Values();
    first_row.resize(5);
    EXPECT_THAT(first_row, Pointwise(DoubleNear(1e-14), {7.7, 8.36, 9.02, 9.68, 10.34})) << bits;
  }
}

TEST_P(ProductTest, SizesFollowFromTheOperands) {
  for (const ElementType type : {kF16, kF32}) {
    TestProduct product{Ramp(type, {1, 4, 3}, 1), Ramp(type, {1, 3, 4}, 1), Out(type, 4, 4)};
    Multiply(product);
    EXPECT_THAT(product.out.Values(),
                ElementsAre(20, 23, 26, 29, 56, 68, 80, 92, 92, 113, 134, 155, 128, 158, 188, 218));
  }
}

TEST_P(ProductTest, DoublesMayBeComputedInSinglePrecision) {
  constexpr double kValue = 1 + 0x1p-20 + 0x1p-40;
  TestProduct product{Filled(kF64, 3, 3, kValue),
                      Identity(kF64, 3),
                      Out(kF64, 3, 3),
                      {.compute_type = kF32, .result_type = kF64}};
  Multiply(product);
  EXPECT_THAT(product.out.Values(), Each(1 + 0x1p-20));
  EXPECT_THAT(product.a.Values(), Each(kValue));
}

TEST_P(ProductTest, SixteenBySixteenRampSquared) {
  for (const ElementType type : {kF32, kI32, kI64}) {
    TestProduct product{Ramp(type, {1, 16, 16}, 1), Ramp(type, {1, 16, 16}, 1), Out(type, 16, 16)};
    Multiply(product);
    EXPECT_EQ(product.out.Values().front(), 19840);
    EXPECT_EQ(product.out.Values().back(), 540040);
  }
}

TEST_P(ProductTest, AnEmptyInnerDimensionGivesZerosOrScaledC) {
  TestProduct sevens{Filled(kF32, 2, 1, 7), Filled(kF32, 1, 2, 1), Out(kF32, 2, 2)};
  Multiply(sevens);
  TestProduct product{Out(kF32, 2, 0), Out(kF32, 0, 2), Out(kF32, 2, 2)};
  Multiply(product);
  EXPECT_THAT(product.out.Values(), ElementsAre(0, 0, 0, 0));
  product.c = TestMatrix::Of(kF32, {{1, 2}, {3, 4}});
  product.settings.beta = 2;
  Multiply(product);
  EXPECT_THAT(product.out.Values(), ElementsAre(2, 4, 6, 8));
}

TEST_P(ProductTest, BetaZeroNeverReadsC) {
  TestProduct product{Filled(kF32, 1, 1, 2),
                      Filled(kF32, 1, 1, 3),
                      Out(kF32, 1, 1),
                      {.beta = 0},
                      Filled(kF32, 1, 1, kNan)};
  Multiply(product);
  EXPECT_THAT(product.out.Values(), ElementsAre(6));
}

TEST_P(ProductTest, AlphaZeroNeverReadsAOrB) {
  TestProduct product{Filled(kF32, 1, 1, kNan),
                      Filled(kF32, 1, 1, 3),
                      Out(kF32, 1, 1),
                      {.alpha = 0, .beta = 2},
                      Filled(kF32, 1, 1, 5)};
  Multiply(product);
  EXPECT_THAT(product.out.Values(), ElementsAre(10));
}

TEST_P(ProductTest, NanAndInfinityReachOnlyTheirOwnRows) {
  for (const ElementType type : {kF64, kF32, kF16, kBF16, kF8E5M2}) {
    TestProduct product{TestMatrix::Of(type, {{kNan, 1}, {kInfinity, 1}, {-kInfinity, 1}, {2, 1}}),
                        Filled(type, 2, 1, 1),
                        Out(kF64, 4, 1),
                        {.activation = Activation::kRelu}};
    Multiply(product);
    EXPECT_THAT(product.out.Values(), ElementsAre(testing::IsNan(), kInfinity, 0, 3)) << Name(type);
  }
}

TEST_P(ProductTest, SmoothActivationsTakeTheirLimitsAtInfinityAndKeepNan) {
  for (const ElementType type : {kF64, kF32, kF16, kBF16, kF8E5M2}) {
    for (const Activation activation :
         {Activation::kGelu, Activation::kSilu, Activation::kGeluErf}) {
      TestProduct product{
          TestMatrix::Of(type, {{-kInfinity}, {kInfinity}, {kNan}, {-1024}, {1024}}),
          Filled(type, 1, 1, 1),
          Out(kF64, 5, 1),
          {.activation = activation}};
      Multiply(product);
      EXPECT_THAT(product.out.Values(), ElementsAre(0, kInfinity, testing::IsNan(), 0, 1024))
          << Name(type);
    }
  }
}

// Where 1 + erf and 1 + tanh are 0 in f32.
TEST_P(ProductTest, SiluAndGeluErfDoNotCancelFarBelowZero) {
  const auto activated = [&](Activation activation, double x) {
    TestProduct product{
        Filled(kF32, 1, 1, x), Filled(kF32, 1, 1, 1), Out(kF32, 1, 1), {.activation = activation}};
    Multiply(product);
    return product.out.Values().at(0);
  };
  EXPECT_NEAR(activated(Activation::kSilu, -30) / -2.807286890652e-12, 1, 1e-6);
  // Rounding -x / sqrt(2) changes erfc by x^2 times as much.
  EXPECT_NEAR(activated(Activation::kGeluErf, -8) / -4.976768459417e-15, 1, 1e-5);
}

TEST_P(ProductTest, ScalesApplyToTheSumsAloneAndBeforeTheActivation) {
  TestProduct product{.a = TestMatrix::Of(kF32, {{1, 2}, {3, 4}}),
                      .b = Identity(kF32, 2),
                      .out = Out(kF32, 2, 2),
                      .settings = {.alpha = 2, .activation = Activation::kRelu},
                      .c = Filled(kF32, 2, 2, 0.5),
                      .bias = Filled(kF32, 1, 2, 0.25),
                      .scale_a = TestMatrix::Of(kF32, {{10, 100}}),
                      .scale_b = TestMatrix::Of(kF32, {{1}, {-1}})};
  Multiply(product);
  EXPECT_THAT(product.out.Values(), ElementsAre(20.75, 0, 600.75, 0));
}

TEST_P(ProductTest, ANanInAScaleReachesOnlyItsOwnRow) {
  TestProduct product{.a = Filled(kF8E4M3, 16, 16, 1),
                      .b = Filled(kF8E4M3, 16, 16, 1),
                      .out = Out(kBF16, 16, 16),
                      .scale_a = Filled(kF32, 16, 1, 2),
                      .scale_b = Filled(kF32, 1, 16, 3)};
  product.scale_a->Set({0, 0, 0}, kNan);
  Multiply(product);
  const std::vector<double> values = product.out.Values();
  EXPECT_THAT(std::vector(values.begin(), values.begin() + 16), Each(testing::IsNan()));
  EXPECT_THAT(std::vector(values.begin() + 16, values.end()), Each(96));
}

TEST_P(ProductTest, AHugeScaleAndATinyOneCancel) {
  for (const double scale : {0x1p100, 0x1p-100}) {
    TestProduct product{.a = Filled(kF32, 1, 1, 3),
                        .b = Filled(kF32, 1, 1, scale),
                        .out = Out(kF32, 1, 1),
                        .scale_a = Filled(kF32, 1, 1, scale),
                        .scale_b = Filled(kF32, 1, 1, 1 / scale)};
    Multiply(product);
    EXPECT_THAT(product.out.Values(), ElementsAre(3 * scale));
  }
}

TEST_P(ProductTest, ScalesWhoseProductIsOutOfRangeStillApply) {
  for (const auto& [type, huge] : {std::pair{kF32, 0x1p100}, {kF64, 0x1p900}, {kC128, 0x1p900}}) {
    for (const double scale : {huge, 1 / huge}) {
      for (const double a : {3, 0}) {
        TestProduct product{.a = Filled(type, 1, 1, a),
                            .b = Filled(type, 1, 1, 1 / scale),
                            .out = Out(type, 1, 1),
                            .scale_a = Filled(type == kF32 ? kF32 : kF64, 1, 1, scale),
                            .scale_b = Filled(type == kF32 ? kF32 : kF64, 1, 1, scale)};
        Multiply(product);
        EXPECT_EQ(product.out.Get({0, 0, 0}), Wide(a * scale));
      }
    }
  }
}

TEST_P(ProductTest, AWideScaleIsNotRoundedToTheSumType) {
  TestProduct floats{.a = Filled(kF32, 1, 1, 0x1p100),
                     .b = Filled(kF32, 1, 1, 1),
                     .out = Out(kF64, 1, 1),
                     .scale_b = Filled(kF64, 1, 1, 0x1.0000000001p-200)};
  Multiply(floats);
  EXPECT_THAT(floats.out.Values(), ElementsAre(0x1.0000000001p-100));
  TestProduct integers{.a = Filled(kI8, 1, 1, 3),
                       .b = Filled(kI8, 1, 1, 5),
                       .out = Out(kI64, 1, 1),
                       .scale_a = Filled(kI64, 1, 1, 0x1p40)};
  Multiply(integers);
  EXPECT_THAT(integers.out.Values(), ElementsAre(15 * 0x1p40));
}

// On the way, the sum passes 2^24, where one in f32 would lose the ones.
TEST_P(ProductTest, ScaledBytesAreStillSummedExactly) {
  constexpr int64_t kRun = 2048;
  TestProduct product{.a = Filled(kI8, 1, 3 * kRun, 127),
                      .b = Filled(kI8, 3 * kRun, 1, 127),
                      .out = Out(kF32, 1, 1),
                      .settings = {.alpha = 0.5, .scale_a = 0.25},
                      .bias = Filled(kF32, 1, 1, 0.125)};
  for (int64_t i = kRun; i < 2 * kRun; ++i) {
    product.a.Set({0, 0, i}, 1);
    product.b.Set({0, i, 0}, 1);
    product.b.Set({0, i + kRun, 0}, -127);
  }
  Multiply(product);
  EXPECT_THAT(product.out.Values(), ElementsAre(256.125));
}

TEST_P(ProductTest, QuantizedWeightsMultiplyHalfPrecisionInputs) {
  for (const ElementType weights : {kI8, kF8E4M3, kF8E5M2}) {
    for (const ElementType inputs : {kF16, kBF16}) {
      for (const bool stored : {false, true}) {
        // No 8-bit type holds 129 / 128.
        TestProduct product{.a = TestMatrix::Of(inputs, {{1.0078125, -1}}),
                            .b = TestMatrix::Of(weights, {{96, 96}, {-4, -4}, {2, 1}}),
                            .out = Out(inputs, 1, 3),
                            .settings = {.transpose_b = true},
                            .scale_b = TestMatrix::Of(kF32, {{0.5}, {64}, {2}}),
                            .stored = {false, stored, false, false, false, stored}};
        Multiply(product);
        EXPECT_THAT(product.out.Values(), ElementsAre(0.375, -2, 2.03125))
            << Name(weights) << " " << Name(inputs);
      }
    }
  }
}

// In the last two rows only gelu's cube overflows.
TEST_P(ProductTest, ActivationsTakeASumThatHasOverflowed) {
  for (const auto& [type, large] : {std::pair(kF32, 0x1p100), std::pair(kF64, 0x1p1000)}) {
    for (const Activation activation :
         {Activation::kGelu, Activation::kRelu, Activation::kSilu, Activation::kGeluErf}) {
      TestProduct product{TestMatrix::Of(type, {{-large}, {large}, {-1}, {1}}),
                          Filled(type, 1, 1, large),
                          Out(type, 4, 1),
                          {.activation = activation}};
      Multiply(product);
      EXPECT_THAT(product.out.Values(), ElementsAre(0, kInfinity, 0, large)) << Name(type);
    }
  }
}

TEST_P(ProductTest, ABiasOfMinusInfinityMasksItsColumn) {
  for (const Activation activation : {Activation::kGelu, Activation::kRelu}) {
    TestProduct product{.a = Filled(kF32, 1, 1, 10),
                        .b = Filled(kF32, 1, 2, 10),
                        .out = Out(kF32, 1, 2),
                        .settings = {.activation = activation},
                        .bias = TestMatrix::Of(kF32, {{-kInfinity, 1}})};
    Multiply(product);
    EXPECT_THAT(product.out.Values(), ElementsAre(0, 101));
  }
}

TEST_P(ProductTest, HalfPrecisionSumsAreKeptInSingle) {
  TestProduct product{Filled(kF16, 1, 4096, 1), Filled(kF16, 4096, 1, 1), Out(kF16, 1, 1)};
  Multiply(product);
  EXPECT_THAT(product.out.Values(), ElementsAre(4096));
}

// The targets with little memory cut k into slabs here.
TEST_P(ProductTest, HalfPrecisionSumsDoNotOverflowOnTheWay) {
  for (const int64_t cols : {1, 8}) {  // With 8, the library narrows the result itself.
    TestProduct product{Out(kF16, 1, 8192), Filled(kF16, 8192, cols, 1), Out(kF16, 1, cols)};
    product.a.Fill([](const Shape& at) { return at.cols < 4096 ? 256 : -256; });
    Multiply(product);
    EXPECT_THAT(product.out.Values(), Each(0));
  }
}

TEST_P(ProductTest, SinglePrecisionIsNotRoundedToTf32) {
  for (const ElementType type : {kF32, kC64}) {
    TestProduct product{Filled(type, 256, 256, 2049), Identity(type, 256), Out(type, 256, 256)};
    Multiply(product);
    EXPECT_THAT(product.out.Values(), Each(2049));
  }
}

TEST_P(ProductTest, BytesAreSummedInI32) {
  TestProduct product{Filled(kI8, 1, 3, 127), Filled(kI8, 3, 5, -128), Out(kI32, 1, 5)};
  Multiply(product);
  EXPECT_THAT(product.out.Values(), Each(-48768));
}

TEST_P(ProductTest, MixedTypesArePromotedWithoutLoss) {
  TestProduct halves{Filled(kF16, 1, 1, 2047), Filled(kBF16, 1, 1, 0x1p20), Out(kF32, 1, 1)};
  Multiply(halves);
  EXPECT_THAT(halves.out.Values(), ElementsAre(2047 * 0x1p20));
  TestProduct integers{Filled(kI32, 1, 1, 16777217), Filled(kF32, 1, 1, 3), Out(kF64, 1, 1)};
  Multiply(integers);
  EXPECT_THAT(integers.out.Values(), ElementsAre(50331651));
}

TEST_P(LargeProductTest, ByteSumsWrapAsNumpysDo) {
  constexpr int64_t kLength = 200'000;
  TestProduct product{Filled(kI8, 1, kLength, -128), Filled(kI8, kLength, 16, -128),
                      Out(kI32, 1, 16)};
  Multiply(product);
  EXPECT_THAT(product.out.Values(), Each((kLength * 16384) - 0x1p32));
}

TEST_P(LargeProductTest, ScaledByteSumsNeverWrap) {
  for (const int64_t k : {131'071, 131'072}) {
    TestProduct product{
        Filled(kI8, 1, k, -128), Filled(kI8, k, 16, -128), Out(kF32, 1, 16), {.scale_b = 0x1p-14}};
    Multiply(product);
    EXPECT_THAT(product.out.Values(), Each(k));
  }
}

TEST_P(LargeProductTest, ABatchOf65536) {
  for (const int64_t twos : {1, 65536}) {
    TestProduct product{Ramp(kF32, {65536, 1, 1}, 1),
                        TestMatrix::Filled(kF32, {twos, 1, 1}, 2),
                        {kF32, {65536, 1, 1}}};
    Multiply(product);
    EXPECT_EQ(product.out.Values(), Ramp(kF32, {65536, 1, 1}, 2).Values());
  }
}

TEST_P(LargeProductTest, BytesWithAnEdgeOver65536) {
  for (const bool tall : {false, true}) {
    const Shape shape = tall ? Shape{1, 70'001, 3} : Shape{1, 3, 70'001};
    TestProduct product{
        Filled(kI8, shape.rows, 5, 3), Filled(kI8, 5, shape.cols, -7), {kI32, shape}};
    Multiply(product);
    EXPECT_THAT(product.out.Values(), Each(-105));
  }
}

TEST_P(LargeProductTest, HugeResultOfOverTwoBillionElements) {
  SKIP_UNLESS_HUGE_IS_ASKED_FOR();
  TestProduct product{Filled(kF16, 65537, 1, 1), Filled(kF16, 1, 32768, 1),
                      Out(kF16, 65537, 32768)};
  Multiply(product);
  const auto bytes = product.out.view().bytes();
  const std::span bits(reinterpret_cast<const uint16_t*>(bytes.data()), bytes.size() / 2);
  EXPECT_EQ(std::ranges::count(bits, 0x3c00), int64_t{65537} * 32768);
}

}  // namespace
}  // namespace gemm::test
