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

#include "common/address.h"
#include "server/frontend/frontend.h"
#include "server/rpc/gate.h"
#include "server/rpc/listener.h"
#include "server/rpc/local_socket.h"
#include "server/rpc/unix_socket.h"

namespace gemm {

/// Serves gemm.v1.Gemm, health and reflection, and regions beside each unix socket.
///
/// gRPC cannot tell who is at the other end of a unix socket. So those connections are accepted
/// here, and each user's go to a gRPC server of their own, whose handlers know the uid.
class RpcServer {
 public:
  static constexpr size_t kMostLocalUsers = 1024;

  /// Throws unless it can listen on all of `listeners`.
  RpcServer(std::span<const Listener> listeners, const Gate& gate, Frontend& frontend);
  ~RpcServer();

  /// With the ports that the system chose in place of 0.
  const std::vector<Address>& addresses() const { return addresses_; }

  /// The health service answers NOT_SERVING from now on. Calls are still taken.
  void FailHealth();

  /// Takes no more calls, ends idle streams, and waits until each peer has confirmed that it has
  /// received all that was sent. Once `is_patient` returns false, the rest are cut off.
  void Close(const std::function<bool()>& is_patient);

 private:
  class Endpoint;

  void Accept(Descriptor connection, uid_t uid);

  const Gate& gate_;
  Frontend& frontend_;
  std::stop_source parting_;
  std::vector<Address> addresses_;
  std::list<LocalSocket> local_sockets_;
  std::mutex mutex_;                                                     // Guards the next two.
  std::map<std::optional<uid_t>, std::unique_ptr<Endpoint>> endpoints_;  // TCP's has no uid.
  bool healthy_ = true;
  std::list<UnixSocket> unix_sockets_;
};

}  // namespace gemm
