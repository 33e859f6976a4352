// What Repack and Finish do to one element, shared by the CPU's loops and the CUDA kernels.
#pragma once

#include <cmath>
#include <type_traits>

#include "common/matrix/element.h"
#include "server/device/operation.h"

namespace gemm {

/// Integers wrap, as in NumPy.
template <class T>
constexpr T Add(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {a.real + b.real, a.imag + b.imag};
  } else if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Unsigned>(a) + static_cast<Unsigned>(b));
  } else {
    return a + b;
  }
}

template <class T>
constexpr T Times(T a, T b) {
  if constexpr (kIsComplex<T>) {
    // A real factor must not turn an infinite part of b into a NaN in the other part.
    if (a.imag == 0) return {a.real * b.real, a.real * b.imag};
    return {(a.real * b.real) - (a.imag * b.imag), (a.real * b.imag) + (a.imag * b.real)};
  } else if constexpr (std::is_integral_v<T>) {
    using Unsigned = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Unsigned>(a) * static_cast<Unsigned>(b));
  } else {
    return a * b;
  }
}

template <class T>
GEMM_HOST_DEVICE T Activate(Activation activation, T x) {
  if constexpr (!kIsComplex<T>) {
    if (activation == Activation::kRelu) return x < 0 ? T{0} : x;
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (activation == Activation::kNone) return x;
    if (std::isinf(x) && x < 0) return 0;  // The limit, where the formulas give NaN.
    if (activation == Activation::kSilu) {
      const T small = std::exp(-std::abs(x));  // Which cannot overflow.
      return (x < 0 ? x * small : x) / (1 + small);
    }
    if (activation == Activation::kGeluErf) {
      // 1 + erf(u) as erfc(-u), which does not cancel for negative x.
      constexpr auto kRootOfAHalf = static_cast<T>(0.70710678118654752);
      return x * (std::erfc(-kRootOfAHalf * x) / 2);
    }
    if (activation == Activation::kGelu) {
      // x (1 + tanh u) / 2 as x / (1 + exp(-2u)), which does not cancel for negative x.
      constexpr auto kTwiceRootTwoOverPi = static_cast<T>(1.5957691216057308);
      constexpr auto kCubic = static_cast<T>(0.044715);
      return x / (1 + std::exp(-kTwiceRootTwoOverPi * (x + (kCubic * x * x * x))));
    }
  }
  return x;
}

template <class Value>
GEMM_HOST_DEVICE Value LoadAt(const Tile& tile, const Shape& at) {
  return LoadElement<Value>(tile.view.type, tile.base, tile.view.Index(at));
}

/// Value is the sum type of `op.from`, which holds its elements exactly.
template <class Value>
GEMM_HOST_DEVICE Value ReadForRepack(const Repack& op, const Shape& at) {
  if (at.rows >= op.from.view.shape.rows || at.cols >= op.from.view.shape.cols) return Value{};
  auto value = LoadAt<Value>(op.from, at);
  if constexpr (kIsComplex<Value>) {
    if (op.conjugate) value.imag = -value.imag;
  }
  return value;
}

template <class Value>
GEMM_HOST_DEVICE void WriteRepacked(const Repack& op, const Shape& at, Value value) {
  const Strided& to = op.to.view;
  if (op.round_to != to.type && SizeOf(op.round_to) < 4) {
    // The device works in a wider type than was asked for. float holds all types this small.
    const float rounded = VisitType(
        op.round_to, [=](auto tag) { return Convert<float>(Convert<decltype(tag)>(value)); });
    StoreElement(to.type, op.to.base, to.Index(at), rounded);
  } else {
    StoreElement(to.type, op.to.base, to.Index(at), value);
  }
}

GEMM_HOST_DEVICE inline double LargestPart(double value) { return std::abs(value); }
GEMM_HOST_DEVICE inline double LargestPart(Complex<double> value) {
  return std::fmax(std::abs(value.real), std::abs(value.imag));
}

template <class Value>
GEMM_HOST_DEVICE Value TimesTwoTo(Value value, int power) {
  if constexpr (kIsComplex<Value>) {
    return {std::ldexp(value.real, power), std::ldexp(value.imag, power)};
  } else if constexpr (std::is_floating_point_v<Value>) {
    return std::ldexp(value, power);
  } else {
    return value;  // Integers are never scaled.
  }
}

/// No factor takes a sum out of range before another brings it back: f32 is multiplied in f64, and
/// f64 apart from its exponents.
template <class Sum>
GEMM_HOST_DEVICE Sum ScaledSum(const Finish& op, Sum alpha, const Shape& at) {
  using Real = std::conditional_t<std::is_integral_v<Sum>, Sum, double>;
  using Wide = std::conditional_t<kIsComplex<Sum>, Complex<double>, Real>;
  const auto product = [&](auto each) {
    Wide factor = each(Convert<Wide>(alpha));
    if (op.scale_a) factor = Times(each(LoadAt<Wide>(op.scale_a, at)), factor);
    if (op.scale_b) factor = Times(each(LoadAt<Wide>(op.scale_b, at)), factor);
    return Times(factor, each(LoadAt<Wide>(op.sums, at)));
  };
  if constexpr (std::is_integral_v<Sum> || !std::is_same_v<Sum, Wide>) {
    return Convert<Sum>(product([](Wide value) { return value; }));
  } else {
    int exponents = 0;
    const Wide fraction = product([&](Wide value) {
      int exponent = 0;
      if (std::isfinite(LargestPart(value))) std::frexp(LargestPart(value), &exponent);
      exponents += exponent;
      return TimesTwoTo(value, -exponent);
    });
    return TimesTwoTo(fraction, exponents);
  }
}

/// Sum is the C++ type of `op.finish_type`.
template <class Sum>
GEMM_HOST_DEVICE void FinishElement(const Finish& op, Sum alpha, Sum beta, const Shape& at) {
  Sum value{};
  if (op.sums) {
    value = op.scale_a || op.scale_b ? ScaledSum(op, alpha, at)
                                     : Times(alpha, LoadAt<Sum>(op.sums, at));
  }
  if (op.c) value = Add(value, Times(beta, LoadAt<Sum>(op.c, at)));
  if (op.bias) value = Add(value, LoadAt<Sum>(op.bias, at));
  StoreElement(op.d.view.type, op.d.base, op.d.view.Index(at), Activate(op.activation, value));
}

}  // namespace gemm
