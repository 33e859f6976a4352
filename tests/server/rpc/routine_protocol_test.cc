// Compute, as a stock gRPC client calls it.
#include "tests/server/rpc/protocol_test.h"

namespace gemm::test {
namespace {

using testing::HasSubstr;

// [1 2; 2 1] in i8.
constexpr std::string_view kIndefinite =
    "inputs { data: '\\001\\002\\002\\001' "
    "view { type: ELEMENT_TYPE_I8 rows: 2 columns: 2 layout: LAYOUT_ROW_MAJOR } }";

std::vector<double> DoublesIn(const std::string& data) {
  std::vector<double> values(data.size() / sizeof(double));
  std::memcpy(values.data(), data.data(), data.size());
  return values;
}

TEST_F(ProtocolTest, ComputeGivesEachOutputInlineOrStored) {
  const auto found =
      Ask(&Stub::Compute, "routine: ROUTINE_EIGH outputs {} outputs { name: 'v' }", kIndefinite);
  ASSERT_EQ(found.results_size(), 2);
  EXPECT_THAT(DoublesIn(found.results(0).data()),
              testing::Pointwise(testing::DoubleNear(1e-15), {-1, 3}));
  EXPECT_EQ(found.results(1).matrix_id(), "@v");
  EXPECT_EQ(Ask(&Stub::GetMatrix, "matrix_id: '@v'").matrix().view().layout(),
            v1::LAYOUT_COLUMN_MAJOR);
  EXPECT_EQ(Ask(&Stub::Compute, "routine: ROUTINE_SVD wanted: 1 ", kIndefinite).results_size(), 1);
}

TEST_F(ProtocolTest, ComputeFailsOnABreakdownUnlessItReturnsInfo) {
  EXPECT_THAT(
      Try(&Stub::Compute, "routine: ROUTINE_CHOLESKY outputs { name: 'l' }", kIndefinite),
      testing::StartsWith("9 REASON_NUMERICAL false: cholesky: A is not positive definite"));
  EXPECT_THAT(Try(&Stub::GetMatrix, "matrix_id: '@l'"), HasSubstr("NOT_FOUND"));
  EXPECT_EQ(Ask(&Stub::Compute, "routine: ROUTINE_CHOLESKY return_info: true ", kIndefinite).info(),
            2);
}

TEST_F(ProtocolTest, ComputeNamesMistakes) {
  for (const auto& [request, words] : {
           std::pair{"", "routine is 0"},
           {"routine: 99", "routine is 99"},
           {"routine: ROUTINE_SOLVE", "the number of inputs is 1"},
           {"routine: ROUTINE_QR outputs {}", "has 1 outputs, but asks for 2"},
           {"routine: ROUTINE_QR wanted: -1", "from 0 to 1"},
           {"routine: ROUTINE_QR upper: true", "takes no triangle"},
           {"routine: ROUTINE_INVERSE outputs { lent: true }", "can lend"},
           {"routine: ROUTINE_CHOLESKY outputs { only_triangle: true }", "for one that is lent"},
       }) {
    EXPECT_THAT(Try(&Stub::Compute, request, " ", kIndefinite), HasSubstr(words));
  }
}

TEST_F(ProtocolTest, OneMatrixCannotBeTwoOutputs) {
  ASSERT_EQ(Create({Parse<v1::View>(
                "type: ELEMENT_TYPE_F64 rows: 2 columns: 2 layout: LAYOUT_COLUMN_MAJOR")}),
            "");
  const std::string output = Cat("outputs { matrix_id: '", created_.matrix_ids(0), "' }");
  EXPECT_THAT(Try(&Stub::Compute, "routine: ROUTINE_QR ", output, output, kIndefinite),
              HasSubstr("the output"));
  EXPECT_THAT(Try(&Stub::Compute, "routine: ROUTINE_INVERSE ", output, kIndefinite),
              HasSubstr("OUTPUT_USED_UP"));
}

}  // namespace
}  // namespace gemm::test
