// Checking a product in far less time than it takes to compute.
#pragma once

#include <cstdint>
#include <optional>

#include "common/ops/product.h"

namespace gemm {

struct Verification {
  enum class Method {
    kRecomputed,     ///< Every row was computed again.
    kRandomVectors,  ///< Every row was screened; the worst and a sample were computed again.
    kSampled,        ///< Only the rows that were computed again are vouched for.
  };
  Method method = Method::kRecomputed;
  int64_t compared = 0;  ///< Elements that were computed again, and found right.
  int64_t skipped = 0;   ///< Those with no bound: a term is not finite, or their sums may overflow.
};

struct VerifyOptions {
  bool on_gpu = false;
  uint64_t seed = 0;
  int64_t spare_work = 1 << 26;  ///< Multiplications to spend on a larger sample.
};

/// Throws kInternal, with the place, if it finds an element of `result` outside its error bound. It
/// throws for no other reason, so a right result never fails.
///
/// Freivalds' test alone could not do that and also see one wrong element, since a row's worst-case
/// rounding is far larger than any one element's. So its residuals only pick the rows to recompute.
Verification Verify(const PerInput<std::optional<View>>& inputs, const ProductSettings& settings,
                    const View& result, const VerifyOptions& options);

}  // namespace gemm
