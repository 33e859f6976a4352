// The program's arrays in the client's terms.
#pragma once

#include <complex>

#include "client/blas/call.h"
#include "common/matrix/element.h"
#include "common/matrix/view_check.h"
#include "gemm/view.h"

namespace gemm::blas {

/// It spans no byte beyond its last element.
inline MutableView ViewOf(const Array& array) {
  const ViewSpec spec{array.type, array.rows, array.cols, Layout::kColMajor, array.leading};
  const int64_t bytes = CheckView("the matrix", spec).End() * SizeOf(array.type);
  return {{static_cast<std::byte*>(array.data), static_cast<size_t>(bytes)}, spec};
}

inline std::complex<double> NumberAt(const Array& array, int64_t index = 0) {
  const auto [real, imag] =
      LoadElement<Complex<double>>(array.type, static_cast<const std::byte*>(array.data), index);
  return {real, imag};
}

inline void SetInteger(const Array& array, int64_t index, int64_t value) {
  StoreElement(array.type, static_cast<std::byte*>(array.data), index, value);
}

}  // namespace gemm::blas
