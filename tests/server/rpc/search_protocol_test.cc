// Nearest and CopyRows, as a stock gRPC client calls them.
#include "tests/server/rpc/protocol_test.h"

namespace gemm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// An operand: a column of i8.
std::string ColumnOf(std::string_view field, std::string_view octal) {
  return Cat(field, " { data: '", octal,
             "' view { type: ELEMENT_TYPE_I8 rows: ", std::ranges::count(octal, '\\'),
             " columns: 1 layout: LAYOUT_ROW_MAJOR } } ");
}

template <class T>
std::vector<T> NumbersIn(const v1::ComputeResponse::Result& result) {
  std::vector<T> values(result.data().size() / sizeof(T));
  std::memcpy(values.data(), result.data().data(), result.data().size());
  return values;
}

std::string SmallSearch() { return ColumnOf("queries", "\\2") + ColumnOf("corpus", R"(\5\1\2)"); }

TEST_F(ProtocolTest, NearestGivesScoresAndIndices) {
  const auto by_dot = Ask(&Stub::Nearest, SmallSearch(), "k: 2");
  ASSERT_EQ(by_dot.results_size(), 2);
  EXPECT_THAT(NumbersIn<int32_t>(by_dot.results(0)), ElementsAre(10, 4));
  EXPECT_THAT(NumbersIn<int64_t>(by_dot.results(1)), ElementsAre(0, 2));

  const auto by_l2 = Ask(&Stub::Nearest, SmallSearch(),
                         "k: 2 metric: METRIC_L2 scale_b { number { real: 0.5 } } "
                         "outputs {} outputs { name: 'rows' }");
  EXPECT_THAT(NumbersIn<float>(by_l2.results(0)), ElementsAre(0.25, 1));
  EXPECT_THAT(NumbersIn<int64_t>(Ask(&Stub::CopyRows, "inputs { matrix_id: '@rows' }").results(0)),
              ElementsAre(0, 2));
}

TEST_F(ProtocolTest, NearestNamesMistakes) {
  for (const auto& [request, words] : {
           std::pair{"", "k is 0"},
           {"k: 4", "k is 4, but the corpus has only 3 rows"},
           {"k: 1 metric: 9", "metric is 9"},
           {"k: 1 outputs {}", "two or none"},
           {"k: 1 scale_a {}", "neither a number nor a matrix"},
           {"k: 1 scale_b { number { complex { imaginary: 1 } } }", "must be real"},
       }) {
    EXPECT_THAT(Try(&Stub::Nearest, SmallSearch(), request), HasSubstr(words));
  }
  EXPECT_THAT(Try(&Stub::Nearest, ColumnOf("queries", "\\2"), "k: 1"),
              HasSubstr("corpus is missing"));
}

TEST_F(ProtocolTest, CopyRowsCountsThroughItsInputs) {
  const std::string inputs = ColumnOf("inputs", "\\1\\2") + ColumnOf("inputs", "\\3");
  EXPECT_EQ(Ask(&Stub::CopyRows, inputs).results(0).data(), "\1\2\3");
  EXPECT_EQ(Ask(&Stub::CopyRows, inputs, "indices { rows: [2, 0, 2] }").results(0).data(),
            "\3\1\3");
  EXPECT_EQ(Ask(&Stub::CopyRows, inputs, "indices {}").results(0).view().rows(), 0);
  EXPECT_THAT(Try(&Stub::CopyRows, inputs, "indices { rows: 3 }"), HasSubstr("out of range for 3"));
  EXPECT_THAT(Try(&Stub::CopyRows, inputs, "indices { rows: -1 }"), HasSubstr("out of range"));
  EXPECT_THAT(Try(&Stub::CopyRows, ""), HasSubstr("from 1 to 6"));
}

TEST_F(ProtocolTest, AnAppendToAnOlderVersionIsRefused) {
  const std::string more = ColumnOf("inputs", "\\7");
  const std::string first =
      Ask(&Stub::CopyRows, more, "output { name: 'log' keep: true }").results(0).matrix_id();
  const std::string append =
      Cat("inputs { matrix_id: '", first, "' } ", more, "output { name: 'log' } appends: true");
  EXPECT_EQ(Ask(&Stub::CopyRows, append).results(0).view().rows(), 2);
  EXPECT_THAT(Try(&Stub::CopyRows, append), HasSubstr("NOT_FOUND"));
  EXPECT_EQ(Ask(&Stub::GetMatrix, "matrix_id: '@log'").matrix().view().rows(), 2);
  EXPECT_THAT(Try(&Stub::CopyRows, more, "appends: true"), HasSubstr("to append"));
}

}  // namespace
}  // namespace gemm::test
