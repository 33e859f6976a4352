#pragma once

#include "common/os/address.h"
#include "common/os/descriptor.h"

namespace gemm {

/// The right to listen on an address. A lock file beside a unix socket is held until this is
/// destroyed or the process dies, so that two daemons cannot both take over one that was left.
class Listener {
 public:
  /// Throws if another daemon has the socket.
  explicit Listener(Address address);
  Listener(Listener&&) = default;
  ~Listener();

  const Address& address() const { return address_; }

 private:
  Address address_;
  Descriptor lock_;
};

}  // namespace gemm
