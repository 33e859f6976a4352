// Reading, converting and writing single elements. Compiled for the host and for CUDA kernels, so
// that both devices round alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gemm/element_type.h"
#include "gemm/scalar.h"

#ifdef __CUDACC__
#define GEMM_HOST_DEVICE __host__ __device__
#else
#define GEMM_HOST_DEVICE
#endif

namespace gemm {

/// Laid out as std::complex, which kernels cannot use.
template <class T>
struct Complex {
  T real;
  T imag;
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<Complex<T>> = true;

template <class T>
inline constexpr bool kIsSmallFloat = std::is_class_v<T> && !kIsComplex<T>;

/// Calls `visit(T{})` with the C++ type of `type`.
template <class Visitor>
constexpr auto VisitType(ElementType type, Visitor visit) {
  switch (type) {
    case ElementType::kF64: return visit(double{});
    case ElementType::kF32: return visit(float{});
    case ElementType::kF16: return visit(F16{});
    case ElementType::kBF16: return visit(BF16{});
    case ElementType::kF8E4M3: return visit(F8E4M3{});
    case ElementType::kF8E5M2: return visit(F8E5M2{});
    case ElementType::kC128: return visit(Complex<double>{});
    case ElementType::kC64: return visit(Complex<float>{});
    case ElementType::kI8: return visit(int8_t{});
    case ElementType::kI32: return visit(int32_t{});
    default: return visit(int64_t{});
  }
}

/// Calls `visit(T{})` with the C++ type of SumType(type).
template <class Visitor>
constexpr auto VisitSumType(ElementType type, Visitor visit) {
  switch (type) {
    case ElementType::kF64: return visit(double{});
    case ElementType::kC128: return visit(Complex<double>{});
    case ElementType::kC64: return visit(Complex<float>{});
    case ElementType::kI8:
    case ElementType::kI32: return visit(int32_t{});
    case ElementType::kI64: return visit(int64_t{});
    default: return visit(float{});
  }
}

/// Rounds to nearest. The request checks rule out complex to real, and anything to an integer type
/// that cannot hold it.
template <class To, class From>
constexpr To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsComplex<To> && kIsComplex<From>) {
    using Real = decltype(To::real);
    return {static_cast<Real>(value.real), static_cast<Real>(value.imag)};
  } else if constexpr (kIsComplex<To>) {
    return {Convert<decltype(To::real)>(value), 0};
  } else if constexpr (kIsComplex<From>) {
    return Convert<To>(value.real);
  } else if constexpr (kIsSmallFloat<From>) {
    return Convert<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class To>
constexpr To ScalarAs(const Scalar& scalar) {
  return scalar.is_integer() ? Convert<To>(scalar.integer())
                             : Convert<To>(Complex<double>{scalar.real(), scalar.imag()});
}

/// Element `index` of an aligned array of `type`, as a Value.
template <class Value>
GEMM_HOST_DEVICE Value LoadElement(ElementType type, const std::byte* base, int64_t index) {
  return VisitType(type, [=](auto tag) {
    return Convert<Value>(reinterpret_cast<const decltype(tag)*>(base)[index]);
  });
}

template <class Value>
GEMM_HOST_DEVICE void StoreElement(ElementType type, std::byte* base, int64_t index, Value value) {
  VisitType(type, [=](auto tag) {
    reinterpret_cast<decltype(tag)*>(base)[index] = Convert<decltype(tag)>(value);
  });
}

}  // namespace gemm
