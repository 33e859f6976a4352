#pragma once

namespace gemm {

/// Applied to each element of the result, last of all.
enum class Activation {
  kNone,
  kRelu,     ///< max(x, 0). NaN stays NaN.
  kGelu,     ///< The tanh form.
  kSilu,     ///< x / (1 + exp(-x)).
  kGeluErf,  ///< x (1 + erf(x / sqrt(2))) / 2.
};

}  // namespace gemm
