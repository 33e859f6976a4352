#include "tests/products/product_test.h"

#include <map>

#include "common/base/text.h"

namespace gemm::test {
namespace {

std::map<std::string, Multiplier>& Opened() {
  static std::map<std::string, Multiplier> opened;
  return opened;
}

std::vector<Target> RoomyTargets() {
  std::vector<Target> targets = Targets();
  std::erase_if(targets, [](const Target& target) { return !target.roomy; });
  return targets;
}

std::vector<SweepTest::ParamType> SweepsOf(const std::vector<Target>& targets) {
  std::vector<SweepTest::ParamType> sweeps;
  for (const Target& target : targets) {
    for (const ElementType type : target.swept) sweeps.emplace_back(target, type);
  }
  return sweeps;
}

std::string NameOfSweep(const testing::TestParamInfo<SweepTest::ParamType>& info) {
  return Cat(std::get<0>(info.param).name, "_", std::get<1>(info.param));
}

}  // namespace

void TargetTest::Multiply(TestProduct& product) const {
  Multiplier& multiply = Opened()[target().name];
  if (!multiply) multiply = target().open();
  multiply(product);
}

void TargetTest::TearDownTestSuite() { Opened().clear(); }

using testing::PrintToStringParamName;
using testing::ValuesIn;

INSTANTIATE_TEST_SUITE_P(, ProductTest, ValuesIn(Targets()), PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, LargeProductTest, ValuesIn(RoomyTargets()), PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, SweepTest, ValuesIn(SweepsOf(Targets())), NameOfSweep);
INSTANTIATE_TEST_SUITE_P(, LargeSweepTest, ValuesIn(SweepsOf(RoomyTargets())), NameOfSweep);

}  // namespace gemm::test
