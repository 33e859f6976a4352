// The engine on each kind of device, for operations other than the product.
#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "tests/support/environment.h"
#include "tests/support/rig.h"

namespace gemm::test {

struct RigTarget {
  std::string name;
  RigOptions options;
};

inline void PrintTo(const RigTarget& target, std::ostream* out) { *out << target.name; }

inline auto RigTargets() {
  constexpr int64_t kCramped = 96 * kKiB;
  return testing::ValuesIn(std::vector<RigTarget>{
      {"Cpu", {.copying = false}},
      {"CopyingCpu", {}},
      {"CpuPipelined", {.tiny_steps = true}},
      {"CpuCramped", {.device_bytes = kCramped}},
      {"CpuInPlanes", {.splits = true}},
      {"Gpu", {.cuda = true}},
      {"GpuPipelined", {.cuda = true, .tiny_steps = true}},
      {"GpuCramped", {.cuda = true, .device_bytes = kCramped}},
      {"GpuInPlanes", {.cuda = true, .splits = true}},
  });
}

class RigTest : public testing::TestWithParam<RigTarget> {
 protected:
  void SetUp() override {
    if (options().cuda) SKIP_WITHOUT_GPU();
  }

  static const RigOptions& options() { return GetParam().options; }
};

}  // namespace gemm::test
