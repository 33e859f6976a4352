#pragma once

#include <optional>
#include <string>

#include "common/ops/product.h"
#include "tests/support/random.h"
#include "tests/support/test_matrix.h"

namespace gemm::test {

struct TestProduct {
  TestMatrix a;
  TestMatrix b;
  TestMatrix out;
  ProductSettings settings{};
  std::optional<TestMatrix> c{};
  std::optional<TestMatrix> bias{};
  std::optional<TestMatrix> scale_a{};  ///< Numbers are in the settings.
  std::optional<TestMatrix> scale_b{};
  PerInput<bool> stored{};  ///< Inputs that the daemon is to keep, and may put on the device.
  bool exact = false;       ///< Small integers throughout, so that no sum rounds.

  PerInput<const TestMatrix*> inputs() const {
    return {&a,
            &b,
            c ? &*c : nullptr,
            bias ? &*bias : nullptr,
            scale_a ? &*scale_a : nullptr,
            scale_b ? &*scale_b : nullptr};
  }
  ProductRequest Request() const;
  std::string Describe() const;
};

/// Any combination of layouts, padding, batches, types and options that computes in `type`. Each
/// of m, n and k is at most `longest` and at least `shortest`; `out` is poisoned.
TestProduct RandomProduct(ElementType type, int64_t shortest, int64_t longest, Random& random);

/// Likewise, with one scale or both, of any kind, and with any activation.
TestProduct RandomScaledProduct(ElementType type, int64_t shortest, int64_t longest,
                                Random& random);

/// In f8e4m3, with f32 scales for its rows and columns and nothing else to finish. Its edges are
/// multiples of 16, so a Multiply that takes scales is often given them.
TestProduct RandomQuantizedProduct(int64_t shortest, int64_t longest, Random& random);

}  // namespace gemm::test
