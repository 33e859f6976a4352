#include "client/blas/sender/value_range.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <mutex>

#include "common/base/arithmetic.h"
#include "common/base/widest_vectors.h"
#include "common/matrix/view_check.h"
#include "common/ops/routine.h"
#include "common/os/parallel.h"

namespace gemm::blas {
namespace {

// For the sums within a complex product, and for rounding upwards along the way.
constexpr int kSpareBits = 4;

bool IsSingle(ElementType type) { return RealType(type) == ElementType::kF32; }

// The extremes of some numbers, found from their bits, which have the order of their magnitudes.
template <class Real, class Bits>
struct Extremes {
  static constexpr Bits kAll = ~Bits{0};
  static constexpr int kFraction = std::numeric_limits<Real>::digits - 1;
  static constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;

  Bits largest = 0;
  Bits below_smallest = kAll;  // So that 0, which wraps around, does not count.
  Bits any = 0;

  void Add(const Extremes& other) {
    largest = std::max(largest, other.largest);
    below_smallest = std::min(below_smallest, other.below_smallest);
    any |= other.any;
  }

  [[gnu::always_inline]] static Extremes Of(const std::byte* numbers, int64_t count) {
    Extremes found;
    for (int64_t i = 0; i < count; ++i) {
      Bits bits = 0;
      std::memcpy(&bits, numbers + (i * sizeof bits), sizeof bits);
      bits &= kAll >> 1;
      found.Add({bits, bits - 1, bits});
    }
    return found;
  }

  ValueRange Range() const {
    if (largest == 0) return {};
    const auto exponent = [](Bits bits) {
      return std::max(static_cast<int>(bits >> kFraction), 1) - kBias;
    };
    const int unused = std::min(std::countr_zero(any), kFraction);
    return {std::min(exponent(below_smallest + 1) - kFraction + unused, 0),
            std::max(exponent(largest) + 1, 0)};
  }
};

[[GEMM_WIDEST_VECTORS]] void AddRun(Extremes<float, uint32_t>& to, const std::byte* numbers,
                                    int64_t count) {
  to.Add(Extremes<float, uint32_t>::Of(numbers, count));
}
[[GEMM_WIDEST_VECTORS]] void AddRun(Extremes<double, uint64_t>& to, const std::byte* numbers,
                                    int64_t count) {
  to.Add(Extremes<double, uint64_t>::Of(numbers, count));
}

template <class Real, class Bits>
ValueRange RangeOfLines(const std::byte* base, const Strided& lines, Part wanted) {
  constexpr int64_t kSize = sizeof(Real);
  const int64_t parts = SizeOf(lines.type) / kSize;
  const int64_t length = lines.shape.cols * parts;
  const int64_t pitch = lines.row_stride * SizeOf(lines.type);
  std::mutex mutex;
  Extremes<Real, Bits> all;
  InParallel(lines.shape.rows * length, kMiB / kSize, [&](int64_t first, int64_t count) {
    Extremes<Real, Bits> part;
    for (int64_t line = first / length, at = first % length; count > 0; ++line, at = 0) {
      const int64_t run = std::min(count, length - at);
      const auto [top, bottom] = wanted.RowsOf(line, lines.shape.cols);
      const int64_t begin = std::max(at, top * parts);
      AddRun(part, base + (line * pitch) + (begin * kSize),
             std::min(at + run, bottom * parts) - begin);
      count -= run;
    }
    const std::lock_guard lock(mutex);
    all.Add(part);
  });
  return all.Range();
}

}  // namespace

ValueRange ValueRange::Of(const View& view, Part part) {
  const Strided matrix = CheckView("the matrix", view.spec());
  const Strided lines = matrix.Transposed();
  const std::byte* const base = view.bytes().data() + (matrix.offset * SizeOf(matrix.type));
  return IsSingle(matrix.type) ? RangeOfLines<float, uint32_t>(base, lines, part)
                               : RangeOfLines<double, uint64_t>(base, lines, part);
}

ValueRange ValueRange::operator+(const ValueRange& other) const {
  return {std::min(low, other.low), std::max(high, other.high) + 1};
}

ValueRange ValueRange::SumOf(int64_t terms) const {
  return {low, high + static_cast<int>(std::bit_width(static_cast<uint64_t>(terms)))};
}

// A multiple of the least subnormal number that is tiny is exact, and so is no underflow.
bool ValueRange::MayRaise(ElementType type) const {
  const auto beyond = [this]<class Real>(std::numeric_limits<Real> limits) {
    return high + kSpareBits >= limits.max_exponent || low < limits.min_exponent - limits.digits;
  };
  return IsSingle(type) ? beyond(std::numeric_limits<float>())
                        : beyond(std::numeric_limits<double>());
}

bool ValueRange::MayRound(ElementType type) const {
  return high + kSpareBits - low > (IsSingle(type) ? std::numeric_limits<float>::digits
                                                   : std::numeric_limits<double>::digits);
}

}  // namespace gemm::blas
