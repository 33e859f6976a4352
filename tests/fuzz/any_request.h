#pragma once

#include "common/ops/product.h"
#include "tests/fuzz/choices.h"

namespace gemm::test {

/// Any request that the wire can carry. Most are valid, or wrong in one field alone.
ProductRequest AnyRequest(Choices& choices);

}  // namespace gemm::test
