#pragma once

#include "client/blas/call.h"
#include "gemm/client.h"

namespace gemm::blas {

/// Has the daemon compute the call, and writes its outputs. If it throws, the call's inputs are as
/// they were. With `checks_values`, it gives kValues for a product that might raise a
/// floating-point exception.
Outcome Execute(const Client& client, const Call& call, bool checks_values,
                Report* report = nullptr);

}  // namespace gemm::blas
