#pragma once

#include <memory>

#include "client/src/transport/carrier.h"

namespace gemm {

/// Over gRPC, with pieces on several connections: one is limited by a core at each end. `receiver`
/// must outlive it. Throws Error.
std::unique_ptr<Carrier> OpenGrpcCarrier(const CarrierOptions& options, Receiver& receiver);

/// Throws in the child of a process that had come this far. There gRPC's threads are gone, its
/// sockets are still the parent's, and its locks may be held for ever.
void RefuseGrpcAfterFork();

}  // namespace gemm
