// Which calls go to gemmd, and the count of them.
#pragma once

#include "client/blas/call.h"

namespace gemm::blas {

/// Has gemmd compute a valid call, unless that is small or gemmd cannot. If it returns false, C is
/// as it was. With no BLAS to keep the call, it is sent whatever its size, or else the program
/// ends.
bool Offload(const Call& call, bool can_keep);

}  // namespace gemm::blas
