#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <utility>

namespace gemm {

/// alpha, beta or a scale: an exact 64-bit integer, or a real or complex number.
class Scalar {
 public:
  template <std::integral T>
  constexpr Scalar(T value)
      : is_integer_(std::in_range<int64_t>(value)),
        integer_(static_cast<int64_t>(value)),
        real_(static_cast<double>(value)) {}
  template <std::floating_point T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)) {}
  template <std::floating_point T>
  constexpr Scalar(std::complex<T> value) : real_(value.real()), imag_(value.imag()) {}

  /// Whether it was made from an integer, which integer() then gives exactly.
  constexpr bool is_integer() const { return is_integer_; }
  constexpr int64_t integer() const { return integer_; }
  constexpr double real() const { return real_; }
  constexpr double imag() const { return imag_; }

  constexpr bool operator==(const Scalar& other) const {
    if (is_integer_ && other.is_integer_) return integer_ == other.integer_;
    return real_ == other.real_ && imag_ == other.imag_;
  }

 private:
  bool is_integer_ = false;
  int64_t integer_ = 0;
  double real_ = 0;
  double imag_ = 0;
};

}  // namespace gemm
