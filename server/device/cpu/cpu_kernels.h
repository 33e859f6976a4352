#pragma once

#include <string>

#include "server/device/operation.h"

namespace gemm {

/// Runs one operation to its end. A large one uses every core. Gives false for a SplitPlanes that
/// is not exact.
bool RunOnCpu(const Operation& operation);

/// Throws kSystem if the limit on address space is too low for OpenBLAS's threads and buffers.
void CheckOpenBlasFits();

/// Corrects those of OpenBLAS's settings that the user has not made. Call it before any operation.
/// Throws kSystem if OpenBLAS could not run.
void TuneOpenBlas();

int CpuCores();
std::string CpuName();

}  // namespace gemm
