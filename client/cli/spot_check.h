// Data for timing products, and a check of their results that is quick beside the product.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "gemm/view.h"

namespace gemm {

/// Fills a packed view, on all cores: uniformly in [-1, 1), or over an integer type's whole range.
void FillRandomly(const MutableView& view, uint64_t seed);

/// Knows a few elements of A B, spread over all of it, in extended precision.
///
/// Integers must match exactly. The bound for other types holds for random data only: rounding
/// errors then mostly cancel, so it is far below the worst case, and catches TF32 in place of f32.
class SpotCheck {
 public:
  /// `a` and `b` are packed and not empty, and have one type and batch count. They are not kept.
  SpotCheck(const View& a, const View& b, int64_t most_spots = 128);

  /// The product: packed, row-major, and of the default type.
  const ViewSpec& result() const { return result_; }

  /// The elements that are known, as one column that lies in the result's buffer.
  const ViewSpec& spots() const { return spots_; }

  /// Throws kInternal if `whole`, laid out as result(), is wrong.
  void Check(std::span<const std::byte> whole) const;

  /// The same for a packed copy of spots().
  void CheckSpots(std::span<const std::byte> column) const;

  /// Checks, and then spoils the spots, so that this memory passes again only if it is written.
  void CheckAndSpoil(std::span<std::byte> whole) const;

  struct Expected {
    std::complex<long double> value;
    long double tolerance = 0;
  };

 private:
  int64_t IndexOf(int64_t spot) const { return spots_.offset + (spot * spots_.leading_dimension); }
  void Compare(int64_t spot, const std::byte* base, int64_t index) const;

  ViewSpec result_;
  ViewSpec spots_;
  std::vector<Expected> expected_;
};

}  // namespace gemm
