#pragma once

#include "common/ops/product.h"

namespace gemm {

/// The same product as one tall or wide matrix in place of a batch, if one factor is broadcast and
/// the strides allow it; otherwise `product` as it is. The shared factor is then read once, and not
/// once for each matrix. Pure.
Product FoldBatch(const Product& product);

}  // namespace gemm
