// Which calls go to gemmd.
#pragma once

#include "client/blas/call.h"

namespace gemm::blas {

/// Has gemmd compute a valid call, unless that is small, gemmd cannot, or the thread's
/// floating-point mode or flags would show the difference. If it returns false, the call can be
/// repeated: C is as it was, unless beta is 0.
bool Offload(const Call& call);

/// For a program with no other BLAS: sends a valid call of any size, or else ends the program.
void OffloadOrExit(const Call& call);

}  // namespace gemm::blas
