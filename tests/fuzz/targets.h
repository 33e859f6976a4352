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

/// Each reads a file, and returns whether it was taken. What is taken must be a valid matrix that
/// reads back the same once it has been written.
bool FuzzNpy(std::span<const uint8_t> bytes);
bool FuzzNpz(std::span<const uint8_t> bytes);
bool FuzzMat(std::span<const uint8_t> bytes);
bool FuzzMatrixMarket(std::span<const uint8_t> bytes);
bool FuzzSafetensors(std::span<const uint8_t> bytes);
bool FuzzText(std::span<const uint8_t> bytes);

/// The same for a literal, or for a file's name with a slice. No file is opened.
bool FuzzOperand(std::span<const uint8_t> bytes);

}  // namespace gemm::test
