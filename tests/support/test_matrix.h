// Matrices for tests. They work out their own addresses, so as not to share a fault with the
// product.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <vector>

#include "common/matrix/strided.h"
#include "gemm/view.h"
#include "tests/support/random.h"

namespace gemm::test {

/// Holds every element of every type exactly.
using Wide = std::complex<long double>;

/// `value` as `type` would hold it.
Wide RoundTo(ElementType type, Wide value);

class TestMatrix {
 public:
  /// Packed. Every byte starts as poison: NaN in floating-point types, and -1 in the others.
  TestMatrix(ElementType type, const Shape& shape, Layout layout = Layout::kRowMajor);

  /// With a random layout, and often with padding, an offset, or matrices that interleave.
  static TestMatrix Scattered(ElementType type, const Shape& shape, Random& random);

  static TestMatrix Of(ElementType type, std::initializer_list<std::vector<double>> rows);
  static TestMatrix Filled(ElementType type, const Shape& shape, double value);

  ElementType type() const { return spec_.type; }
  Shape shape() const { return {spec_.batch, spec_.rows, spec_.cols}; }
  View view() const { return {bytes_, spec_}; }
  MutableView view() { return {bytes_, spec_}; }

  /// The packed matrix that this is a block of, if there is one, and where in it.
  const std::optional<ViewSpec>& parent() const { return parent_; }
  const Shape& origin() const { return origin_; }

  /// A batch of one broadcasts.
  Wide Get(const Shape& at) const;
  void Set(const Shape& at, Wide value);
  void Fill(const std::function<Wide(const Shape&)>& value);

  /// The real parts, row by row.
  std::vector<double> Values() const;

  /// Whether every byte outside the elements is still poison.
  bool PaddingIsIntact() const;

 private:
  int64_t IndexOf(const Shape& at) const;

  std::vector<std::byte> bytes_;
  ViewSpec spec_;
  std::optional<ViewSpec> parent_;
  Shape origin_;
};

void ForEachIndex(const Shape& shape, const std::function<void(const Shape&)>& visit);

}  // namespace gemm::test
