#include "gemm/small_float.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace gemm {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Each format as its standard defines it.
template <class T, int kFraction, int kExponentBias, unsigned kLargestBits>
struct Format {
  using Type = T;
  static constexpr unsigned kLargest = kLargestBits;

  static double ValueOf(unsigned bits) {
    const auto exponent = static_cast<int>(bits >> kFraction);
    const unsigned fraction = bits % (1U << kFraction);
    return exponent == 0
               ? std::ldexp(fraction, 1 - kExponentBias - kFraction)
               : std::ldexp(fraction + (1U << kFraction), exponent - kExponentBias - kFraction);
  }
};

template <class F>
class SmallFloatTest : public testing::Test {};

using Formats = testing::Types<Format<F16, 10, 15, 0x7bff>, Format<BF16, 7, 127, 0x7f7f>,
                               Format<F8E4M3, 3, 7, 0x7e>, Format<F8E5M2, 2, 15, 0x7b>>;
TYPED_TEST_SUITE(SmallFloatTest, Formats, );

TYPED_TEST(SmallFloatTest, EveryFiniteValueConvertsBothWays) {
  using T = TypeParam::Type;
  for (unsigned bits = 0; bits <= TypeParam::kLargest; ++bits) {
    const double value = TypeParam::ValueOf(bits);
    ASSERT_EQ(static_cast<float>(T::FromBits(static_cast<typename T::Bits>(bits))), value);
    ASSERT_EQ(T(value).bits(), bits);
    ASSERT_EQ(T(static_cast<float>(value)).bits(), bits);
    ASSERT_EQ(T(-value).bits(), bits | (1U << ((8 * sizeof(T)) - 1)));
    ASSERT_EQ(static_cast<float>(T(-value)), -value);
  }
}

// A double just off a tie would land on the tie if it went through float first.
TYPED_TEST(SmallFloatTest, RoundsOnceToNearestWithTiesToEven) {
  using T = TypeParam::Type;
  for (unsigned bits = 0; bits <= TypeParam::kLargest; ++bits) {
    const double tie = (TypeParam::ValueOf(bits) + TypeParam::ValueOf(bits + 1)) / 2;
    ASSERT_EQ(T(tie).bits(), bits + (bits % 2));
    ASSERT_EQ(T(static_cast<float>(tie)).bits(), bits + (bits % 2));
    ASSERT_EQ(T(std::nextafter(tie, 0)).bits(), bits);
    ASSERT_EQ(T(std::nextafter(tie, kInfinity)).bits(), bits + 1);
  }
}

TYPED_TEST(SmallFloatTest, NothingIsClamped) {
  using T = TypeParam::Type;
  for (const double large : {1e300, -1e39, kInfinity}) {
    const auto value = static_cast<float>(T(large));
    EXPECT_TRUE((std::is_same_v<T, F8E4M3> ? std::isnan(value) : value == large * kInfinity));
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(T(std::nan("")))));
  EXPECT_EQ(T(1e-300).bits(), 0);
}

}  // namespace
}  // namespace gemm
