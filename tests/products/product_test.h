// The tests in this folder say what a product must give. Each test program runs them on its own
// targets: the engine in its process, or a real gemmd through the client.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>
#include <tuple>
#include <vector>

#include "common/matrix/type_rules.h"
#include "tests/support/environment.h"
#include "tests/support/test_product.h"

namespace gemm::test {

/// Computes `product.out`.
using Multiplier = std::function<void(TestProduct& product)>;

struct Target {
  std::string name;
  bool gpu = false;
  bool roomy = true;  ///< Whether its tiles are large enough for large products to be quick.
  std::function<Multiplier()> open;
  std::vector<ElementType> swept{kElementTypes.begin(), kElementTypes.end()};
};

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

class TargetTest : public testing::Test {
 protected:
  virtual const Target& target() const = 0;

  void SetUp() override {
    if (target().gpu) SKIP_WITHOUT_GPU();
  }

  /// Opens each target once for a suite, since that is slow on a GPU.
  void Multiply(TestProduct& product) const;

 public:
  static void TearDownTestSuite();
};

class ProductTest : public TargetTest, public testing::WithParamInterface<Target> {
  const Target& target() const override { return GetParam(); }
};

/// For roomy targets.
class LargeProductTest : public ProductTest {};

class SweepTest : public TargetTest,
                  public testing::WithParamInterface<std::tuple<Target, ElementType>> {
 protected:
  const Target& target() const override { return std::get<0>(GetParam()); }
  static ElementType type() { return std::get<1>(GetParam()); }
};

class LargeSweepTest : public SweepTest {};

/// Each test program defines this.
std::vector<Target> Targets();

}  // namespace gemm::test
