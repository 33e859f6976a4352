#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "common/address.h"
#include "server/frontend/frontend.h"
#include "server/rpc/listener.h"
#include "server/rpc/local_socket.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace gemm {

/// Serves gemm.v1.Gemm, health and reflection, and regions beside each unix socket.
class RpcServer {
 public:
  /// Throws unless it can listen on all of `listeners`.
  RpcServer(std::span<const Listener> listeners, Frontend& frontend);

  /// Cancels all calls, and waits until they have ended.
  ~RpcServer();

  /// With the ports that the system chose in place of 0.
  const std::vector<Address>& addresses() const { return addresses_; }

 private:
  std::vector<Address> addresses_;
  std::list<LocalSocket> local_sockets_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace gemm
