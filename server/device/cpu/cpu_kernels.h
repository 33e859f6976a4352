#pragma once

#include <string>

#include "server/device/operation.h"

namespace gemm {

/// Runs one operation to its end. A large one uses every core.
void RunOnCpu(const Operation& operation);

/// Corrects OpenBLAS's choice of kernels, if need be. Call it before any operation runs.
void ChooseCpuKernels();

int CpuCores();
std::string CpuName();

}  // namespace gemm
