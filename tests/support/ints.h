// Matrices of i32, whose products wrap, and so are exact however long a chain of them is.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ostream>
#include <vector>

#include "gemm/view.h"
#include "tests/support/random.h"

namespace gemm::test {

struct Ints {
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<int32_t> values{};  ///< Row by row.

  static Ints Of(int64_t rows, int64_t cols, Random& random) {
    Ints made{rows, cols, std::vector<int32_t>(rows * cols)};
    for (int32_t& value : made.values) value = static_cast<int32_t>(random.Bits());
    return made;
  }

  /// `packed` is row-major.
  static Ints Of(const View& packed) {
    Ints made{packed.spec().rows, packed.spec().cols,
              std::vector<int32_t>(packed.bytes().size() / sizeof(int32_t))};
    std::ranges::copy(packed.bytes(), std::as_writable_bytes(std::span(made.values)).begin());
    return made;
  }

  View view() const { return RowMajor(values, rows, cols); }
  int64_t bytes() const { return std::ssize(view().bytes()); }

  Ints operator*(const Ints& right) const {
    Ints product{rows, right.cols, std::vector<int32_t>(rows * right.cols)};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t k = 0; k < cols; ++k) {
        const auto factor = static_cast<uint32_t>(values[(i * cols) + k]);
        const int32_t* row = right.values.data() + (k * right.cols);
        int32_t* sums = product.values.data() + (i * right.cols);
        for (int64_t j = 0; j < right.cols; ++j) {
          sums[j] = static_cast<int32_t>(static_cast<uint32_t>(sums[j]) +
                                         (factor * static_cast<uint32_t>(row[j])));
        }
      }
    }
    return product;
  }

  /// The first is a column, and the second a row.
  Ints Scaled(const Ints& scale_a, const Ints& scale_b) const {
    Ints scaled = scale_a * scale_b;
    for (size_t i = 0; i < values.size(); ++i) {
      scaled.values[i] = static_cast<int32_t>(int64_t{scaled.values[i]} * values[i]);
    }
    return scaled;
  }

  bool operator==(const Ints&) const = default;
};

/// Of a client's result. A template, so that the core's tests need none of the client's headers.
Ints Values(const auto& matrix) { return Ints::Of(matrix.view()); }

inline void PrintTo(const Ints& matrix, std::ostream* out) {
  *out << matrix.rows << "x" << matrix.cols;
  if (!matrix.values.empty())
    *out << ", " << matrix.values.front() << " to " << matrix.values.back();
}

}  // namespace gemm::test
