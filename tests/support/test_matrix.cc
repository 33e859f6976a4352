#include "tests/support/test_matrix.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/matrix/element.h"

namespace gemm::test {
namespace {

constexpr std::byte kPoison{0xff};

Wide Decode(ElementType type, const std::byte* bytes) {
  return VisitType(type, [&]<class T>(T element) -> Wide {
    std::memcpy(&element, bytes, sizeof element);
    const auto value = Convert<Complex<long double>>(element);
    return {value.real, value.imag};
  });
}

void Encode(ElementType type, Wide value, std::byte* bytes) {
  VisitType(type, [&]<class T>(T element) {
    if constexpr (kIsSmallFloat<T>) {
      element = T(static_cast<double>(value.real()));
    } else {
      element = Convert<T>(Complex<long double>{value.real(), value.imag()});
    }
    std::memcpy(bytes, &element, sizeof element);
  });
}

}  // namespace

Wide RoundTo(ElementType type, Wide value) {
  std::array<std::byte, 16> bytes{};
  Encode(type, value, bytes.data());
  return Decode(type, bytes.data());
}

void ForEachIndex(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  for (int64_t batch = 0; batch < shape.batch; ++batch) {
    for (int64_t row = 0; row < shape.rows; ++row) {
      for (int64_t col = 0; col < shape.cols; ++col) visit({batch, row, col});
    }
  }
}

TestMatrix::TestMatrix(ElementType type, const Shape& shape, Layout layout)
    : bytes_(shape.elements() * SizeOf(type), kPoison),
      spec_{.type = type,
            .rows = shape.rows,
            .cols = shape.cols,
            .layout = layout,
            .batch = shape.batch},
      parent_(spec_) {}

TestMatrix TestMatrix::Scattered(ElementType type, const Shape& shape, Random& random) {
  const Layout layout = random.From({Layout::kRowMajor, Layout::kColMajor});
  if (random.OneIn(3)) return {type, shape, layout};

  // Margins of 16 keep an aligned matrix aligned, so that it can be multiplied where it lies.
  const int64_t unit = random.From({1, 1, 16});
  const auto margin = [&] { return unit * random.Between(0, unit == 1 ? 3 : 1); };
  const Shape origin{0, margin(), margin()};
  const Shape outer{shape.batch, origin.rows + shape.rows + margin(),
                    origin.cols + shape.cols + margin()};
  TestMatrix matrix(type, outer, layout);
  const bool by_rows = layout == Layout::kRowMajor;
  const int64_t line = by_rows ? outer.cols : outer.rows;
  const bool interleaved = shape.batch > 1 && random.OneIn(3);
  ViewSpec& spec = matrix.spec_;
  spec.rows = shape.rows;
  spec.cols = shape.cols;
  spec.leading_dimension = interleaved ? line * shape.batch : line;
  spec.batch_stride = interleaved ? line : outer.rows * outer.cols;
  spec.offset = by_rows ? (origin.rows * spec.leading_dimension) + origin.cols
                        : (origin.cols * spec.leading_dimension) + origin.rows;
  matrix.origin_ = origin;
  if (interleaved) matrix.parent_.reset();
  return matrix;
}

TestMatrix TestMatrix::Of(ElementType type, std::initializer_list<std::vector<double>> rows) {
  TestMatrix matrix(type, {1, std::ssize(rows), std::ssize(*rows.begin())});
  matrix.Fill([&](const Shape& at) { return rows.begin()[at.rows].at(at.cols); });
  return matrix;
}

TestMatrix TestMatrix::Filled(ElementType type, const Shape& shape, double value) {
  TestMatrix matrix(type, shape);
  std::vector<std::byte>& bytes = matrix.bytes_;
  if (!bytes.empty()) Encode(type, value, bytes.data());
  for (size_t done = SizeOf(type); done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
  return matrix;
}

int64_t TestMatrix::IndexOf(const Shape& at) const {
  const bool by_rows = spec_.layout == Layout::kRowMajor;
  const int64_t leading = std::max(spec_.leading_dimension, by_rows ? spec_.cols : spec_.rows);
  const int64_t stride = spec_.batch_stride != 0 ? spec_.batch_stride : spec_.rows * spec_.cols;
  return spec_.offset + (spec_.batch == 1 ? 0 : at.batch * stride) +
         (by_rows ? (at.rows * leading) + at.cols : (at.cols * leading) + at.rows);
}

Wide TestMatrix::Get(const Shape& at) const {
  return Decode(type(), &bytes_.at(IndexOf(at) * SizeOf(type())));
}

void TestMatrix::Set(const Shape& at, Wide value) {
  Encode(type(), value, &bytes_.at(IndexOf(at) * SizeOf(type())));
}

void TestMatrix::Fill(const std::function<Wide(const Shape&)>& value) {
  ForEachIndex(shape(), [&](const Shape& at) { Set(at, value(at)); });
}

std::vector<double> TestMatrix::Values() const {
  std::vector<double> values;
  ForEachIndex(shape(),
               [&](const Shape& at) { values.push_back(static_cast<double>(Get(at).real())); });
  return values;
}

bool TestMatrix::PaddingIsIntact() const {
  if (std::ssize(bytes_) == shape().elements() * SizeOf(type())) return true;
  std::vector<std::byte> rest = bytes_;
  ForEachIndex(shape(), [&](const Shape& at) {
    std::fill_n(&rest.at(IndexOf(at) * SizeOf(type())), SizeOf(type()), kPoison);
  });
  return std::ranges::all_of(rest, [](std::byte byte) { return byte == kPoison; });
}

}  // namespace gemm::test
