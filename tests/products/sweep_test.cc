#include "tests/products/product_test.h"
#include "tests/support/reference.h"

namespace gemm::test {
namespace {

// The seed depends on the type alone, so every target gets the same cases.
TEST_P(SweepTest, MatchesTheReference) {
  Random random(static_cast<uint64_t>(type()));
  for (int i = 0; i < 100; ++i) {
    TestProduct product = RandomProduct(type(), 0, i % 10 == 0 ? 150 : 40, random);
    ASSERT_NO_THROW(Multiply(product)) << "case " << i << "\n" << product.Describe();
    ASSERT_TRUE(MatchesReference(product, target().gpu)) << "\ncase " << i;
  }
}

// Large enough for chunks and for a device's own panels. A GPU can afford more.
TEST_P(LargeSweepTest, MatchesTheReference) {
  Random random(100 + static_cast<uint64_t>(type()));
  for (int i = 0; i < (target().gpu ? 6 : 1); ++i) {
    TestProduct product = RandomProduct(type(), 500, target().gpu ? 2500 : 700, random);
    Multiply(product);
    ASSERT_TRUE(MatchesReference(product, target().gpu)) << "\ncase " << i;
  }
}

}  // namespace
}  // namespace gemm::test
