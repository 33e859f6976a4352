#pragma once

#include "client/blas/call.h"

namespace gemm::blas {

/// Whether gemmd is expected to be faster, by the speeds that are kept. It measures those that it
/// lacks, and other threads wait meanwhile. Throws if the daemon cannot be reached.
bool IsWorthSending(const Call& call, const Alternative& alternative);

}  // namespace gemm::blas
