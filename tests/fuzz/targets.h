// The fuzz targets. Each takes any bytes, and reports a fault as a GoogleTest failure, so that it
// runs in core_tests and under libFuzzer alike.
#pragma once

#include <cstdint>
#include <span>

namespace gemm::test {

/// How far an input got.
enum class PlanDepth { kRefused, kTooLarge, kFirstSteps, kEveryStep, kEveryByte };

/// Checks a request, and plans it for some device and budget.
PlanDepth FuzzPlan(std::span<const uint8_t> bytes);

}  // namespace gemm::test
