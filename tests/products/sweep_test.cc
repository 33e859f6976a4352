#include "server/engine/fold.h"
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

TEST_P(SweepTest, BatchesThatFoldIntoOneMatrixMatchTheReference) {
  Random random(200 + static_cast<uint64_t>(type()));
  int folded = 0;
  for (int i = 0; i < 20'000 && folded < 30; ++i) {
    const auto draw = folded < 20 ? RandomProduct : RandomScaledProduct;
    TestProduct product = draw(type(), 0, i % 2 == 0 ? 3 : 20, random);
    const Product given = Canonicalize(product.Request());
    if (FoldBatch(given).d.shape == given.d.shape) continue;
    ++folded;
    ASSERT_NO_THROW(Multiply(product)) << "case " << i << "\n" << product.Describe();
    ASSERT_TRUE(MatchesReference(product, target().gpu)) << "\ncase " << i;
  }
  EXPECT_EQ(folded, 30);
}

TEST_P(SweepTest, ScaledProductsMatchTheReference) {
  Random random(300 + static_cast<uint64_t>(type()));
  for (int i = 0; i < 60; ++i) {
    TestProduct product = RandomScaledProduct(type(), 0, i % 10 == 0 ? 150 : 40, random);
    ASSERT_NO_THROW(Multiply(product)) << "case " << i << "\n" << product.Describe();
    ASSERT_TRUE(MatchesReference(product, target().gpu)) << "\ncase " << i;
  }
}

TEST_P(ProductTest, ScalesThatMultiplyAppliesMatchTheReference) {
  Random random(400);
  for (int i = 0; i < 40; ++i) {
    TestProduct product = RandomQuantizedProduct(16, i % 4 == 0 ? 208 : 64, random);
    ASSERT_NO_THROW(Multiply(product)) << "case " << i << "\n" << product.Describe();
    ASSERT_TRUE(MatchesReference(product, GetParam().gpu)) << "\ncase " << i;
  }
}

TEST_P(LargeProductTest, ScalesThatMultiplyAppliesMatchTheReference) {
  Random random(401);
  for (int i = 0; i < (GetParam().gpu ? 8 : 1); ++i) {
    TestProduct product = RandomQuantizedProduct(512, GetParam().gpu ? 3072 : 704, random);
    Multiply(product);
    ASSERT_TRUE(MatchesReference(product, GetParam().gpu)) << "\ncase " << i;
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
