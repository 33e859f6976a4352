#include "client/cli/spot_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "client/formats/precision.h"
#include "common/base/text.h"
#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"
#include "common/os/parallel.h"

namespace gemm {
namespace {

constexpr int64_t kFillGrain = 1 << 16;  // Elements.

// SplitMix64, which can start anywhere in its sequence.
uint64_t RandomBits(uint64_t position) {
  uint64_t bits = position * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

double Uniform(uint64_t position) {
  return static_cast<double>(static_cast<int64_t>(RandomBits(position))) * 0x1p-63;
}

template <class T>
T RandomElement(uint64_t position) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(RandomBits(position));
  } else if constexpr (kIsComplex<T>) {
    return Convert<T>(Complex<double>{Uniform(2 * position), Uniform((2 * position) + 1)});
  } else {
    return Convert<T>(Uniform(position));
  }
}

// A row of a matrix in a packed batch.
template <class T>
class WideRow {
 public:
  WideRow(const View& view, int64_t matrix, int64_t row) {
    const ViewSpec& spec = view.spec();
    const bool by_rows = spec.layout == Layout::kRowMajor;
    first_ = reinterpret_cast<const T*>(view.bytes().data()) + (matrix * spec.rows * spec.cols) +
             (by_rows ? row * spec.cols : row);
    step_ = by_rows ? 1 : spec.rows;
  }

  T operator[](int64_t col) const { return first_[col * step_]; }

 private:
  const T* first_;
  int64_t step_;
};

template <class T>
auto Widen(T value) {
  if constexpr (kIsComplex<T>) {
    return std::complex<long double>(value.real, value.imag);
  } else {
    return Convert<long double>(value);
  }
}

template <class T>
SpotCheck::Expected Dot(const WideRow<T>& x, const WideRow<T>& y, int64_t k,
                        ElementType result_type) {
  if constexpr (std::is_integral_v<T>) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < k; ++i) sum += static_cast<uint64_t>(x[i]) * y[i];
    return {Widen(static_cast<std::conditional_t<sizeof(T) == 8, int64_t, int32_t>>(sum))};
  } else {
    decltype(Widen(T{})) sum = 0;
    long double squares = 0;
    for (int64_t i = 0; i < k; ++i) {
      const auto term = Widen(x[i]) * Widen(y[i]);
      sum += term;
      squares += std::norm(term);
    }
    // A partial sum is about as large as `norm`. Each is rounded, and the errors add as a random
    // walk. Tensor cores truncate instead, and a library may round a few to the result's type.
    const long double norm = std::sqrt(squares);
    const double step = PrecisionOf(SumType(result_type)).roundoff * (kIsSmallFloat<T> ? 48 : 12);
    return {sum, (step * std::sqrt(k) * norm) +
                     (4 * PrecisionOf(result_type).roundoff * (std::abs(sum) + norm))};
  }
}

// Evenly spaced and ending at the last element, with a step that visits different columns.
ViewSpec SpotsIn(const ViewSpec& result, int64_t most) {
  const int64_t elements = result.batch * result.rows * result.cols;
  const int64_t count = std::min(elements, most);
  int64_t step = count == 1 ? 1 : (elements - 1) / (count - 1);
  while (std::gcd(step, result.cols) != 1) --step;
  return {.type = result.type,
          .rows = count,
          .cols = 1,
          .leading_dimension = step,
          .offset = elements - 1 - ((count - 1) * step)};
}

void CheckSize(std::span<const std::byte> bytes, const ViewSpec& spec) {
  const int64_t expected = spec.batch * spec.rows * spec.cols * SizeOf(spec.type);
  if (std::ssize(bytes) == expected) return;
  Fail(ErrorCode::kInternal, "the result is wrong: it has ", bytes.size(), " bytes, not ",
       expected);
}

}  // namespace

void FillRandomly(const MutableView& view, uint64_t seed) {
  const uint64_t start = RandomBits(seed + 1);
  VisitType(view.spec().type, [&]<class T>(T) {
    T* elements = reinterpret_cast<T*>(view.bytes().data());
    InParallel(view.bytes().size() / sizeof(T), kFillGrain, [=](int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) elements[i] = RandomElement<T>(start + i);
    });
  });
}

SpotCheck::SpotCheck(const View& a, const View& b, int64_t most_spots)
    : result_{.type = DefaultResultType(a.spec().type),
              .rows = a.spec().rows,
              .cols = b.spec().cols,
              .batch = a.spec().batch},
      spots_(SpotsIn(result_, most_spots)),
      expected_(spots_.rows) {
  InParallel(spots_.rows, 1, [&](int64_t spot, int64_t /*count*/) {
    const int64_t col = IndexOf(spot) % result_.cols;
    const int64_t row = IndexOf(spot) / result_.cols % result_.rows;
    const int64_t matrix = IndexOf(spot) / result_.cols / result_.rows;
    expected_[spot] = VisitType(a.spec().type, [&]<class T>(T) {
      return Dot<T>({a, matrix, row}, {b.Transposed(), matrix, col}, a.spec().cols, result_.type);
    });
  });
}

void SpotCheck::Check(std::span<const std::byte> whole) const {
  CheckSize(whole, result_);
  for (int64_t spot = 0; spot < spots_.rows; ++spot) Compare(spot, whole.data(), IndexOf(spot));
}

void SpotCheck::CheckSpots(std::span<const std::byte> column) const {
  CheckSize(column, spots_);
  for (int64_t spot = 0; spot < spots_.rows; ++spot) Compare(spot, column.data(), spot);
}

void SpotCheck::CheckAndSpoil(std::span<std::byte> whole) const {
  Check(whole);
  const int64_t size = SizeOf(result_.type);
  for (int64_t spot = 0; spot < spots_.rows; ++spot) {
    std::ranges::fill(whole.subspan(IndexOf(spot) * size, size), std::byte{0xff});
  }
}

void SpotCheck::Compare(int64_t spot, const std::byte* base, int64_t index) const {
  const auto found = LoadElement<Complex<long double>>(result_.type, base, index);
  const auto& [value, tolerance] = expected_[spot];
  const long double squared_error = std::norm(Widen(found) - value);
  if (squared_error <= tolerance * tolerance) return;
  Fail(ErrorCode::kInternal, "the result is wrong: element ", IndexOf(spot), " is off by ",
       static_cast<double>(std::sqrt(squared_error)), ", but rounding explains only ",
       static_cast<double>(tolerance));
}

}  // namespace gemm
