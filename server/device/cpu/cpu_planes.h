// Planes on the CPU, as a GPU's kernels split and multiply them. That is slower than the plain way,
// so only a CPU device with a GPU's traits is asked to, as in tests.
#pragma once

#include "server/device/operation.h"

namespace gemm {

/// Says whether the planes are exact.
bool SplitOnCpu(const SplitPlanes& op);

void MultiplyPlanesOnCpu(const Multiply& op);

}  // namespace gemm
