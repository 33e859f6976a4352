// The socket beside a unix address, for what gRPC cannot do: pass a descriptor, and answer a
// small product without a hand-over between threads.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "common/os/address.h"
#include "common/os/descriptor.h"
#include "server/frontend/frontend.h"
#include "server/rpc/connections.h"
#include "server/rpc/gate.h"
#include "server/rpc/unix_socket.h"

namespace gemm {

/// Serves LocalRequest. Its calls block, so each connection has a thread.
class LocalSocket {
 public:
  static constexpr int64_t kMostConnections = 2048;

  /// `address` must be this daemon's. Throws kSystem.
  LocalSocket(const Address& address, const Gate& gate, Connections& all, Frontend& frontend);

  /// Closes all connections, and so releases their regions.
  ~LocalSocket();

 private:
  struct Connection {
    Budget::Share place;
    Descriptor socket;  // Its thread closes it, as the last thing that it does.
    std::jthread thread;
  };

  void Accept(Descriptor socket, uid_t uid);

  const Gate& gate_;
  Connections& all_;
  Frontend& frontend_;
  Budget places_;
  std::mutex mutex_;  // Guards connections_, and the closing of their sockets.
  std::list<Connection> connections_;
  std::optional<UnixSocket> socket_;
};

}  // namespace gemm
