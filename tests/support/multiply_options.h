#pragma once

#include "common/ops/product.h"
#include "gemm/client.h"

namespace gemm::test {

/// What a client passes to get `settings`. The result's layout is left to the output's view.
inline MultiplyOptions OptionsOf(const ProductSettings& settings) {
  return {.alpha = settings.alpha,
          .beta = settings.beta,
          .transpose_a = settings.transpose_a,
          .transpose_b = settings.transpose_b,
          .conjugate_a = settings.conjugate_a,
          .conjugate_b = settings.conjugate_b,
          .activation = settings.activation,
          .compute_type = settings.compute_type,
          .result_type = settings.result_type,
          .tf32 = settings.tf32,
          .scale_a = settings.scale_a,
          .scale_b = settings.scale_b};
}

}  // namespace gemm::test
