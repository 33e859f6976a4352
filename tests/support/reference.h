// A plain reference in extended precision, and the error bound that a result must keep.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/test_product.h"

namespace gemm::test {

/// Checks `product.out`: every element of a small one, and the corners and a sample of a large one.
/// `product.settings` must name the compute type. Integer and exact products must match exactly.
testing::AssertionResult MatchesReference(const TestProduct& product, bool on_gpu);

}  // namespace gemm::test
