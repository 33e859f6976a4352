#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "common/os/address.h"
#include "server/frontend/frontend.h"
#include "server/rpc/acceptor.h"
#include "server/rpc/connections.h"
#include "server/rpc/gate.h"
#include "server/rpc/listener.h"
#include "server/rpc/local_socket.h"
#include "server/rpc/unix_socket.h"

namespace gemm {

/// Serves gemm.v1.Gemm, health and reflection, and a LocalSocket beside each unix socket.
///
/// All connections are accepted here, where they can be limited, and are then handed to a gRPC
/// server. gRPC cannot tell who is at the other end of a unix socket, so each local user has a
/// server whose handlers know the uid. Each set of TLS files has one too, until its last connection
/// ends.
class RpcServer {
 public:
  static constexpr size_t kMostLocalUsers = 1024;

  /// Throws unless it can listen on all of `listeners`.
  RpcServer(std::span<const Listener> listeners, const Gate& gate, Frontend& frontend);
  ~RpcServer();

  int64_t most_connections() const { return connections_.most(); }

  /// With the ports that the system chose in place of 0.
  const std::vector<Address>& addresses() const { return addresses_; }

  /// The health service answers NOT_SERVING from now on. Calls are still taken.
  void FailHealth();

  /// Takes no more calls, ends idle streams, and waits until each peer has confirmed that it has
  /// received all that was sent. Once `is_patient` returns false, the rest are cut off.
  void Close(const std::function<bool()>& is_patient);

 private:
  class Endpoint;

  void ListenLocally(const Address& address);
  void AcceptLocal(Descriptor connection, uid_t uid);
  void AcceptTcp(Descriptor connection, const Descriptor& listener);
  Endpoint& EndpointOf(uid_t uid);
  Endpoint& TcpEndpoint();

  const std::shared_ptr<const void> runtime_;
  const Gate& gate_;
  Frontend& frontend_;
  std::stop_source parting_;
  std::vector<Address> addresses_;
  Connections connections_;
  Switchboard switchboard_;
  std::list<LocalSocket> local_sockets_;
  std::mutex mutex_;  // Guards the next four.
  std::list<Endpoint> endpoints_;
  std::map<uid_t, Endpoint*> local_endpoints_;
  Endpoint* tcp_endpoint_ = nullptr;  // For new connections.
  bool healthy_ = true;
  std::list<UnixSocket> unix_sockets_;
  std::list<Acceptor> tcp_sockets_;
};

}  // namespace gemm
