#pragma once

#include "common/address.h"
#include "common/descriptor.h"

namespace gemm {

/// The right to listen on an address. gRPC would take a live daemon's unix socket away from it, so
/// a lock file beside the socket is held until this is destroyed, or the process dies.
class Listener {
 public:
  /// Throws if another daemon has the socket, or if the address is not local and not `insecure`.
  Listener(Address address, bool insecure);
  Listener(Listener&&) = default;
  ~Listener();

  const Address& address() const { return address_; }

 private:
  Address address_;
  Descriptor lock_;
};

}  // namespace gemm
