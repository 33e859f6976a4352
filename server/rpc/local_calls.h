#pragma once

#include "common/os/descriptor.h"
#include "server/frontend/frontend.h"
#include "server/rpc/connections.h"
#include "server/rpc/gate.h"

namespace gemm {

/// Answers each LocalRequest on `socket` until it closes or its token is revoked. Then cancels its
/// multiply, releases its regions and returns.
void ServeLocalCalls(const Descriptor& socket, uid_t uid, const Gate& gate,
                     Connections& connections, Frontend& frontend);

}  // namespace gemm
