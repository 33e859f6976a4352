#include "client/cli/spot_check.h"

#include <gtest/gtest.h>

#include <bit>
#include <set>

#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"
#include "gemm/matrix.h"

namespace gemm::test {
namespace {

Matrix RandomMatrix(const ViewSpec& spec, uint64_t seed) {
  Matrix matrix(spec);
  FillRandomly(matrix.view(), seed);
  return matrix;
}

template <class Value>
Value At(const Matrix& matrix, int64_t batch, int64_t row, int64_t col) {
  const int64_t within = matrix.layout() == Layout::kRowMajor ? (row * matrix.cols()) + col
                                                              : (col * matrix.rows()) + row;
  return LoadElement<Value>(matrix.type(), matrix.view().bytes().data(),
                            (batch * matrix.rows() * matrix.cols()) + within);
}

template <class Sum>
Sum MultiplyAdd(Sum x, Sum y, Sum sum) {
  if constexpr (std::is_integral_v<Sum>) {
    return static_cast<Sum>((static_cast<uint64_t>(x) * y) + sum);
  } else if constexpr (kIsComplex<Sum>) {
    return {(x.real * y.real) - (x.imag * y.imag) + sum.real,
            (x.real * y.imag) + (x.imag * y.real) + sum.imag};
  } else {
    return (x * y) + sum;
  }
}

// Sums in order and in the sum type, which rounds more than a library does.
Matrix Product(const Matrix& a, const Matrix& b) {
  Matrix d({.type = DefaultResultType(a.type()),
            .rows = a.rows(),
            .cols = b.cols(),
            .batch = a.batch()});
  VisitSumType(a.type(), [&]<class Sum>(Sum zero) {
    for (int64_t index = 0; index < d.batch() * d.rows() * d.cols(); ++index) {
      const int64_t batch = index / d.cols() / d.rows();
      Sum sum = zero;
      for (int64_t i = 0; i < a.cols(); ++i) {
        sum = MultiplyAdd(At<Sum>(a, batch, index / d.cols() % d.rows(), i),
                          At<Sum>(b, batch, i, index % d.cols()), sum);
      }
      StoreElement(d.type(), d.view().bytes().data(), index, sum);
    }
  });
  return d;
}

TEST(SpotCheck, PassesAProductAndFailsACorruptedOne) {
  for (const ElementType type : kElementTypes) {
    SCOPED_TRACE(Name(type));
    const Matrix a = RandomMatrix({.type = type, .rows = 13, .cols = 300, .batch = 3}, 1);
    const Matrix b = RandomMatrix(
        {.type = type, .rows = 300, .cols = 17, .layout = Layout::kColMajor, .batch = 3}, 2);
    const SpotCheck check(a.view(), b.view());
    Matrix d = Product(a, b);
    const std::span<std::byte> bytes = d.view().bytes();
    EXPECT_NO_THROW(check.Check(bytes));
    EXPECT_THROW(check.Check(bytes.first(bytes.size() - SizeOf(d.type()))), Error);

    const int64_t last = (3 * 13 * 17) - 1;
    VisitSumType(type, [&]<class Sum>(Sum) {
      const Sum one = Convert<Sum>(1);
      const Sum right = LoadElement<Sum>(d.type(), bytes.data(), last);
      StoreElement(d.type(), bytes.data(), last, MultiplyAdd(one, one, right));
    });
    EXPECT_THROW(check.Check(bytes), Error);
  }
}

TEST(SpotCheck, FailsAResultThatWasNotWrittenAgain) {
  for (const ElementType type : {ElementType::kF32, ElementType::kI32}) {
    const Matrix a = RandomMatrix({.type = type, .rows = 4, .cols = 4}, 1);
    const SpotCheck check(a.view(), a.view());
    Matrix d = Product(a, a);
    EXPECT_NO_THROW(check.CheckAndSpoil(d.view().bytes()));
    EXPECT_THROW(check.CheckAndSpoil(d.view().bytes()), Error);
  }
}

TEST(SpotCheck, TellsTf32FromF32) {
  Matrix a = RandomMatrix({.type = ElementType::kF32, .rows = 12, .cols = 8192}, 1);
  const Matrix b = RandomMatrix({.type = ElementType::kF32, .rows = 8192, .cols = 12}, 2);
  const SpotCheck check(a.view(), b.view());
  const Matrix right = Product(a, b);
  EXPECT_NO_THROW(check.Check(right.view().bytes()));
  for (float& element : a.elements<float>()) {
    element = std::bit_cast<float>((std::bit_cast<uint32_t>(element) + 0x1000U) & ~0x1fffU);
  }
  const Matrix rounded = Product(a, b);
  EXPECT_THROW(check.Check(rounded.view().bytes()), Error);
}

TEST(SpotCheck, ReachesEveryBandOfRowsAndOfColumns) {
  for (const int64_t n : {1024, 4095, 4096, 8192}) {
    const Matrix a = RandomMatrix({.rows = n, .cols = 1}, 1);
    const ViewSpec spots = SpotCheck(a.view(), a.view().Transposed()).spots();
    std::set<int64_t> row_bands;
    std::set<int64_t> col_bands;
    for (int64_t i = 0; i < spots.rows; ++i) {
      const int64_t index = spots.offset + (i * spots.leading_dimension);
      row_bands.insert(index / n * 16 / n);
      col_bands.insert(index % n * 16 / n);
    }
    EXPECT_EQ(row_bands.size(), 16) << n;
    EXPECT_EQ(col_bands.size(), 16) << n;
  }
}

}  // namespace
}  // namespace gemm::test
