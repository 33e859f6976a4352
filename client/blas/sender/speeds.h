// How fast a server and the program's own library are, and so where a call is best computed.
#pragma once

#include "client/blas/call.h"
#include "gemm/client.h"

namespace gemm::blas {

/// For one precision. All are positive.
struct Speeds {
  double own_flops = 0;  ///< A second, in gemm.
  double server_flops = 0;
  double link_bytes = 0;    ///< A second, with all the copying that a call needs.
  double call_seconds = 0;  ///< That even the smallest takes.
};

/// These two take some tens of milliseconds. `type` is f32 or f64.
double MeasureOwnLibrary(const OwnLibrary& library, ElementType type);
Speeds MeasureServer(const Client& client, ElementType type);

/// `callers` is how many threads of the program may be making such calls at once. Pure.
bool IsWorthSending(const Call& call, const Speeds& speeds, bool on_gpu, int callers);

}  // namespace gemm::blas
