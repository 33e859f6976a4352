// Opening all the operands of a product.
#pragma once

#include "client/cli/commands.h"
#include "client/cli/matmul_rules.h"

namespace gemm {

/// A quantised factor's scale becomes the product's where it can, and other quantised tensors are
/// multiplied out. Scales that are numbers are not among them. Throws Error.
Arrays OpenArrays(const Client& client, const Arguments& arguments);

}  // namespace gemm
