#pragma once

#include <string>

#include "server/device/device.h"
#include "server/device/part_copy.h"

namespace gemm {

/// Runs one operation to its end, or throws. A large one uses every core.
Completion RunOnCpu(const Operation& operation);

void CopyPartOnCpu(const PartCopy& op);

/// Throws kSystem if the limit on address space is too low for OpenBLAS's threads and buffers.
void CheckOpenBlasFits();

/// Corrects those of OpenBLAS's settings that the user has not made. Call it before any operation.
/// Throws kSystem if OpenBLAS could not run.
void TuneOpenBlas();

int CpuCores();
std::string CpuName();

}  // namespace gemm
