#pragma once

namespace gemm {

/// How a search scores a row against a query. Values are only ever appended.
enum class Metric {
  kDot,     ///< The dot product. The largest is the best.
  kCosine,  ///< The cosine of their angle, or 0 if either is all zeros. The largest is the best.
  kL2,      ///< The squared Euclidean distance. The smallest is the best.
};

}  // namespace gemm
