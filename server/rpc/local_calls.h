#pragma once

#include "common/descriptor.h"
#include "server/frontend/frontend.h"

namespace gemm {

/// Answers each LocalRequest on `socket` until it closes. Then cancels its multiply, releases its
/// regions and returns.
void ServeLocalCalls(const Descriptor& socket, Frontend& frontend);

}  // namespace gemm
