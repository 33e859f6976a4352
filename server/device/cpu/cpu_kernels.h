#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "server/device/device.h"
#include "server/device/part_copy.h"

namespace gemm {

/// Runs one operation to its end, or throws. A large one uses every core.
Completion RunOnCpu(const Operation& operation);

void CopyPartOnCpu(const PartCopy& op);

/// How many threads repay their start, for `work` in simple operations on elements.
int64_t ThreadsFor(int64_t tasks, int64_t work);

/// Calls body(thread, task) for each task. `body` must not throw.
void ShareOut(int64_t tasks, int64_t threads, const std::function<void(int64_t, int64_t)>& body);

/// Throws kSystem if the limit on address space is too low for OpenBLAS's threads and buffers.
void CheckOpenBlasFits();

/// Corrects those of OpenBLAS's settings that the user has not made. It sets variables.
void TuneOpenBlas();

/// Call it after that, and before any operation. Throws kSystem if OpenBLAS could not run.
void StartOpenBlas();

int CpuCores();
std::string CpuName();

}  // namespace gemm
