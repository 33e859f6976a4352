#include "server/engine/tiling.h"
#include "tests/products/product_test.h"
#include "tests/support/rig.h"

namespace gemm::test {

std::vector<Target> Targets() {
  const auto target = [](const char* name, const RigOptions& options) {
    const bool roomy = !options.tiny_steps && options.device_bytes > kLeastDeviceBudget &&
                       (options.cuda || !options.splits);
    Target made{name, options.cuda, roomy, [options] {
                  return [rig = std::make_shared<Rig>(options)](TestProduct& product) {
                    rig->Run(product);
                    EXPECT_EQ(rig->BytesInUse(), 0);
                  };
                }};
    using enum ElementType;
    if (options.splits) made.swept = {kF32, kC64, kI32, kI64};
    return made;
  };
  return {
      target("EngineCpu", {.copying = false}),
      target("EngineCopyingCpu", {}),
      target("EngineCopyingCpuPipelined", {.tiny_steps = true}),
      target("EngineCopyingCpuPipelinedDirect", {.tiny_steps = true, .direct = true}),
      target("EngineCopyingCpuCramped", {.device_bytes = kLeastDeviceBudget}),
      target("EngineCpuInPlanes", {.splits = true}),
      target("EngineCpuInPlanesPipelined", {.tiny_steps = true, .splits = true}),
      target("EngineGpuInPlanes", {.cuda = true, .splits = true}),
      target("EngineGpuInPlanesPipelined", {.cuda = true, .tiny_steps = true, .splits = true}),
      target("EngineGpu", {.cuda = true}),
      target("EngineGpuPipelined", {.cuda = true, .tiny_steps = true}),
      target("EngineGpuPipelinedDirect", {.cuda = true, .tiny_steps = true, .direct = true}),
      target("EngineGpuCramped", {.cuda = true, .device_bytes = kLeastDeviceBudget}),
  };
}

}  // namespace gemm::test
