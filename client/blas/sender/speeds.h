// How fast a server and the program's own library are, and so where a call is best computed.
#pragma once

#include "client/blas/call.h"
#include "gemm/client.h"

namespace gemm::blas {

/// For one precision. All are positive.
struct ServerSpeeds {
  double flops = 0;         ///< A second, in gemm.
  double link_bytes = 0;    ///< A second, with all the copying that a call needs.
  double call_seconds = 0;  ///< That even the smallest takes.
};

/// These two take about a tenth of a second. `type` is f32 or f64.
ServerSpeeds MeasureServer(const Client& client, ElementType type);
double MeasureOwnLibrary(const OwnLibrary& library, ElementType type);

/// The call is worth sending if the program's own gemm does fewer operations a second. Pure.
double BreakEvenFlops(const Call& call, const ServerSpeeds& speeds, bool on_gpu);

}  // namespace gemm::blas
