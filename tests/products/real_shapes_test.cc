#include <algorithm>
#include <fstream>
#include <sstream>

#include "common/matrix/element.h"
#include "common/matrix/type_rules.h"
#include "tests/products/product_test.h"
#include "tests/support/reference.h"

namespace gemm::test {
namespace {

// Small integers, so that the result is exact however long k is.
TestMatrix SmallIntegers(ElementType type, Shape shape, bool transposed, Random& random) {
  if (transposed) std::swap(shape.rows, shape.cols);
  TestMatrix matrix(type, shape);
  VisitType(type, [&]<class T>(T) {
    std::array<T, 256> values;
    for (T& value : values) {
      value =
          Convert<T>(Complex<double>{std::round(random.Real() * 2), std::round(random.Real() * 2)});
    }
    std::generate_n(reinterpret_cast<T*>(matrix.view().bytes().data()), shape.elements(),
                    [&] { return values[random.Bits() % values.size()]; });
  });
  return matrix;
}

TEST_P(LargeProductTest, HugeShapesFromRealWork) {
  SKIP_UNLESS_HUGE_IS_ASKED_FOR();
  std::ifstream file("bench/shapes.csv");
  std::string line;
  ASSERT_TRUE(std::getline(file, line)) << "run the tests from the repository's root";
  Random random(7);
  int count = 0;
  for (; std::getline(file, line); ++count) {
    std::ranges::replace(line, ',', ' ');
    std::string name;
    std::string dtype;
    Shape d;
    int64_t k = 0;
    ProductSettings settings;
    ASSERT_TRUE(std::istringstream(line) >> name >> d.rows >> d.cols >> k >> d.batch >>
                settings.transpose_a >> settings.transpose_b >> dtype);
    const ElementType type = ParseElementType(dtype);
    settings.compute_type = type;
    TestProduct product{
        .a = SmallIntegers(type, {d.batch, d.rows, k}, settings.transpose_a, random),
        .b = SmallIntegers(type, {d.batch, k, d.cols}, settings.transpose_b, random),
        .out = {DefaultResultType(type), d},
        .settings = settings,
        .exact = true};
    Multiply(product);
    EXPECT_TRUE(MatchesReference(product, GetParam().gpu)) << name;
  }
  EXPECT_EQ(count, 40);
}

}  // namespace
}  // namespace gemm::test
