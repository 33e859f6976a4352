// The socket beside a unix address, which carries calls without gRPC, and can pass a descriptor.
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
#include "server/rpc/local_connection.h"
#include "server/rpc/unix_socket.h"

namespace gemm {

/// Each connection has a thread.
class LocalSocket {
 public:
  static constexpr int64_t kMostConnections = 2048;

  /// `address` must be this daemon's. Throws kSystem.
  LocalSocket(const Address& address, const Gate& gate, Connections& all, Frontend& frontend);

  /// Closes all connections, and waits until their calls are over.
  ~LocalSocket();

 private:
  struct Connection {
    Budget::Share place;
    std::unique_ptr<LocalConnection> served;  // Its thread ends it, as the last thing that it does.
    std::jthread thread{};
  };

  void Accept(Descriptor socket, uid_t uid);

  const Gate& gate_;
  Connections& all_;
  Frontend& frontend_;
  Switchboard switchboard_;
  Budget places_;
  std::mutex mutex_;  // Guards connections_, and what each has.
  std::list<Connection> connections_;
  std::optional<UnixSocket> socket_;
};

}  // namespace gemm
