// A matrix times a few vectors, in this process and with no code of the daemon's.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/matrix/element.h"
#include "common/matrix/strided.h"

namespace gemm {

/// The arithmetic is that of double, Complex<double> or uint64_t, which wraps.
inline Complex<double> operator+(Complex<double> x, Complex<double> y) {
  return {x.real + y.real, x.imag + y.imag};
}
inline Complex<double> operator-(Complex<double> x, Complex<double> y) {
  return {x.real - y.real, x.imag - y.imag};
}
inline Complex<double> operator*(Complex<double> x, Complex<double> y) {
  return {(x.real * y.real) - (x.imag * y.imag), (x.real * y.imag) + (x.imag * y.real)};
}

inline double Magnitude(double x) { return std::abs(x); }
inline double Magnitude(Complex<double> x) { return std::hypot(x.real, x.imag); }
inline double Magnitude(uint64_t /*x*/) { return 0; }  // No sum of integers rounds.

/// One matrix, as a product sees it. It need not be aligned.
struct HostFactor {
  const std::byte* base = nullptr;
  Strided view;
  ElementType rounded_to = ElementType::kF64;
  bool conjugate = false;

  HostFactor Transposed() const { return {base, view.Transposed(), rounded_to, conjugate}; }

  /// Of the matrix `first.batch`, if this is a batch.
  HostFactor Rows(const Shape& first, int64_t count) const {
    return {base, view.Block(first, {1, count, view.shape.cols}), rounded_to, conjugate};
  }
};

/// Vectors of one length, with the elements of all of them interleaved.
template <class T>
struct Vectors {
  static constexpr int64_t kMost = 16;

  Vectors(int64_t elements, int64_t vectors)
      : length(elements), count(vectors), values(length * count), sizes(length * count) {}

  /// Makes a matrix of one row the vector `index`.
  void Load(int64_t index, const HostFactor& row);

  /// `matrix` times each of these, on all cores.
  Vectors Times(const HostFactor& matrix) const;

  /// Multiplies each of these by a matrix of one row, element by element.
  void ScaleBy(const HostFactor& row);

  /// Adds `factor` times `other`.
  void Add(T factor, const Vectors& other);

  int64_t length;
  int64_t count;  ///< At most kMost.
  std::vector<T> values;
  std::vector<double> sizes;  ///< The same sums, of the magnitudes of their terms.
};

extern template struct Vectors<double>;
extern template struct Vectors<Complex<double>>;
extern template struct Vectors<uint64_t>;

}  // namespace gemm
