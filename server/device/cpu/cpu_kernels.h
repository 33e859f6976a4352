#pragma once

#include <string>

#include "server/device/operation.h"

namespace gemm {

/// Runs one operation to its end. A large one uses every core.
void RunOnCpu(const Operation& operation);

/// Corrects those of OpenBLAS's settings that the user has not made. Call it before any operation.
void TuneOpenBlas();

int CpuCores();
std::string CpuName();

}  // namespace gemm
