#pragma once

namespace gemm {

/// Applied to each element of the result, last of all.
enum class Activation {
  kNone,
  kRelu,  ///< max(x, 0). NaN stays NaN.
  kGelu,  ///< The tanh form.
};

}  // namespace gemm
