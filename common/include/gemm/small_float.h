#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace gemm {

/// A binary floating-point number of 8 or 16 bits, for storage only.
///
/// Construction rounds once, to nearest with ties to even. A value too large for the format becomes
/// infinity, or NaN where the format has no infinity: it is never clamped.
template <int kExponentBits, int kFractionBits, bool kHasInfinity>
class SmallFloat {
 public:
  using Bits = std::conditional_t<(kExponentBits + kFractionBits >= 8), uint16_t, uint8_t>;

  SmallFloat() = default;
  constexpr explicit SmallFloat(float value) : bits_(Encode<uint32_t>(value)) {}
  constexpr explicit SmallFloat(double value) : bits_(Encode<uint64_t>(value)) {}
  template <std::integral T>
  constexpr explicit SmallFloat(T value) : SmallFloat(static_cast<double>(value)) {}

  static constexpr SmallFloat FromBits(Bits bits) { return std::bit_cast<SmallFloat>(bits); }
  constexpr Bits bits() const { return bits_; }

  /// Exact: float holds every value of these formats.
  constexpr explicit operator float() const {
    const uint32_t sign = (bits_ & kSign) != 0 ? 0x80000000U : 0U;
    const uint32_t magnitude = bits_ & (kSign - 1);
    uint32_t wide = (magnitude << (23 - kFractionBits)) + ((127U - kBias) << 23);
    if (magnitude > kLargest) {
      wide = kHasInfinity && magnitude == kLargest + 1 ? 0x7f800000U : 0x7fc00000U;
    } else if (kExponentBits < 8 && magnitude < (1U << kFractionBits)) {
      // Subnormal here, normal as a float: scale the count of least steps.
      const auto step = std::bit_cast<float>(uint32_t{128U - kBias - kFractionBits} << 23);
      wide = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * step);
    }
    return std::bit_cast<float>(sign | wide);
  }

 private:
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr uint32_t kSign = 1U << (kExponentBits + kFractionBits);
  static constexpr uint32_t kNan = kSign - 1;
  static constexpr uint32_t kLargest = kHasInfinity ? kNan - (1U << kFractionBits) : kNan - 1;

  template <class Word, class Float>
  static constexpr Bits Encode(Float value) {
    constexpr int kWideFraction = std::numeric_limits<Float>::digits - 1;
    constexpr int kWideBias = std::numeric_limits<Float>::max_exponent - 1;
    constexpr Word kOne = 1;
    const auto word = std::bit_cast<Word>(value);
    const Word magnitude = word & (~Word{0} >> 1);
    const uint32_t sign = word == magnitude ? 0U : kSign;
    if (magnitude > Word{(2 * kWideBias) + 1} << kWideFraction) return static_cast<Bits>(kNan);

    const int wide_exponent = static_cast<int>(magnitude >> kWideFraction);
    Word significand = magnitude & ((kOne << kWideFraction) - 1);
    if (wide_exponent != 0) significand |= kOne << kWideFraction;
    const int exponent = (wide_exponent == 0 ? 1 : wide_exponent) - kWideBias + kBias;
    const int shift = kWideFraction - kFractionBits + (exponent < 1 ? 1 - exponent : 0);
    if (shift > kWideFraction + 1) return static_cast<Bits>(sign);

    // The leading bit, and a carry out of the rounding, both add to the exponent field.
    const Word odd = (significand >> shift) & 1;
    Word result = (significand + (kOne << (shift - 1)) - 1 + odd) >> shift;
    if (exponent > 1) result += static_cast<Word>(exponent - 1) << kFractionBits;
    return static_cast<Bits>(sign | (result > kLargest ? kLargest + 1 : result));
  }

  Bits bits_;
};

using F16 = SmallFloat<5, 10, true>;     ///< IEEE binary16.
using BF16 = SmallFloat<8, 7, true>;     ///< bfloat16.
using F8E4M3 = SmallFloat<4, 3, false>;  ///< OCP E4M3: finite or NaN, at most 448.
using F8E5M2 = SmallFloat<5, 2, true>;   ///< OCP E5M2.

}  // namespace gemm
