#pragma once

#include <vector>

#include "common/os/address.h"
#include "common/os/descriptor.h"

namespace gemm {

/// Listens on each of the host's addresses that this machine has, and replaces a port of 0 with the
/// one that the system chose. 0.0.0.0 and :: each stand for both families. Throws kSystem.
std::vector<Descriptor> ListenOnTcp(Address& address);

/// Sets an option whose value is an int. Accepted connections inherit those of their listener.
void SetSocketOption(const Descriptor& socket, int level, int name, int value);

}  // namespace gemm
