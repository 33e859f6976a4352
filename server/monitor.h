#pragma once

#include <memory>
#include <thread>

#include "common/address.h"
#include "server/frontend/frontend.h"

namespace httplib {
class Server;
}

namespace gemm {

/// Serves /metrics, /healthz and /readyz over plain HTTP.
class Monitor {
 public:
  /// Throws kSystem unless it can listen on `address`, which is TCP.
  Monitor(Address address, Frontend& frontend);
  ~Monitor();

  /// With the port that the system chose in place of 0.
  const Address& address() const { return address_; }

 private:
  void Bind();

  Address address_;
  const std::unique_ptr<httplib::Server> server_;
  std::jthread thread_;
};

}  // namespace gemm
