#pragma once

#include "server/jobs/scheduler.h"
#include "server/store/store.h"

namespace gemm {

/// Runs a few products that nobody asked for, before the daemon serves. CUDA sets much up on first
/// use, which would make a client's first call several times as slow as its next: the first large
/// block of device memory, each thread's state, events, copy engines and kernels. Nothing is
/// counted, and a failure is left for that call to meet.
void Rehearse(Devices devices, Store& store, Scheduler& scheduler);

}  // namespace gemm
