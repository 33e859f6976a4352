// Taking and concatenating rows, from the scheduler down.
#include <numeric>

#include "common/matrix/type_rules.h"
#include "tests/support/rig_targets.h"

namespace gemm::test {
namespace {

class RowCopyTest : public RigTest {
 protected:
  static TestMatrix Copy(Rig& rig, const std::vector<TestMatrix>& inputs,
                         const RowCopySettings& settings, bool stored, bool kept) {
    JobRequest request{.inputs = {}};
    std::vector<SizedView> views;
    for (const TestMatrix& input : inputs) {
      views.push_back({input.view().spec(), std::ssize(input.view().bytes())});
      request.inputs.emplace_back(rig.NewBuffer(input, stored))->Settle();
    }
    request.row_copy = std::make_shared<RowCopy>(Canonicalize(settings, views));
    TestMatrix output(request.row_copy->output.type, request.row_copy->output.shape);
    request.outputs = {rig.NewBuffer(output, kept)};
    rig.Run(std::move(request), output);
    return output;
  }

  TestMatrix AnyMatrix(ElementType type, int64_t rows, int64_t cols) {
    TestMatrix matrix = TestMatrix::Scattered(type, {1, rows, cols}, random_);
    matrix.Fill([&](const Shape&) { return static_cast<double>(random_.Between(-100, 100)); });
    return matrix;
  }

  // Half of them follow the one before.
  std::vector<int64_t> AnyIndices(int64_t most, int64_t rows) {
    std::vector<int64_t> indices(random_.Between(1, most));
    int64_t row = -1;
    for (int64_t& index : indices)
      index = row = random_.OneIn(2) ? random_.Between(0, rows - 1) : (row + 1) % rows;
    return indices;
  }

  Random random_{23};
};

INSTANTIATE_TEST_SUITE_P(, RowCopyTest, RigTargets(), testing::PrintToStringParamName());

TEST_P(RowCopyTest, GivesTheRowsThatWereAskedFor) {
  Rig rig(options());
  for (int round = 0; round < 40; ++round) {
    const ElementType type = random_.From(kElementTypes);
    const bool wide = random_.OneIn(8);  // One row is more than a step takes.
    const int64_t cols = wide ? 9000 : random_.Between(1, 30);
    std::vector<TestMatrix> inputs;
    std::vector<std::vector<double>> rows;
    for (int64_t count = random_.Between(1, 4); count > 0; --count) {
      const int64_t height = random_.Between(rows.empty() ? 1 : 0, wide ? 2 : 200);
      const std::vector<double> values =
          inputs.emplace_back(AnyMatrix(type, height, cols)).Values();
      for (auto row = values.begin(); row != values.end(); row += cols)
        rows.emplace_back(row, row + cols);
    }
    RowCopySettings settings;
    std::vector<int64_t> order(rows.size());
    std::iota(order.begin(), order.end(), 0);
    if (random_.OneIn(2)) settings.indices = order = AnyIndices(wide ? 3 : 1500, std::ssize(rows));
    std::vector<double> expected;
    for (const int64_t row : order)
      expected.insert(expected.end(), rows[row].begin(), rows[row].end());
    EXPECT_TRUE(Copy(rig, inputs, settings, random_.OneIn(2), random_.OneIn(2)).Values() ==
                expected)
        << "round " << round;
  }
  EXPECT_EQ(rig.BytesInUse(), 0);
}

TEST(RowCopyTraffic, AFewRowsOfALargeMatrixAreAllThatGoesToTheDevice) {
  Rig rig({.tiny_steps = true});
  const TestMatrix matrix = TestMatrix::Filled(ElementType::kF32, {1, 70000, 8}, 1);
  const SizedView view{matrix.view().spec(), std::ssize(matrix.view().bytes())};
  TestMatrix output(ElementType::kF32, {1, 2, 8});
  JobRequest request{
      .row_copy = std::make_shared<RowCopy>(Canonicalize({{{69999, 5}}}, {&view, 1})),
      .inputs = {rig.NewBuffer(matrix, true)},
      .outputs = {rig.NewBuffer(output)}};
  request.inputs[0]->Settle();
  rig.Run(std::move(request), output);
  EXPECT_EQ(output.Values(), std::vector<double>(16, 1));
  EXPECT_LE(rig.device().uploaded_bytes(), 2 * 16 * 4);  // It counts the copy on the device too.
}

}  // namespace
}  // namespace gemm::test
