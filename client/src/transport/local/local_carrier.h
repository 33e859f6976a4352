#pragma once

#include <memory>

#include "client/src/transport/carrier.h"

namespace gemm {

/// Over the socket that lies beside a unix address, and through a ring. It starts no gRPC. Null if
/// there is no such socket. `receiver` must outlive it.
std::unique_ptr<Carrier> OpenLocalCarrier(const CarrierOptions& options, Receiver& receiver);

}  // namespace gemm
