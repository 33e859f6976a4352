// The socket beside a unix address, for what gRPC cannot do: pass a descriptor, and answer a
// small product without a hand-over between threads.
#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <thread>

#include "common/address.h"
#include "common/descriptor.h"
#include "server/frontend/frontend.h"
#include "server/rpc/gate.h"
#include "server/rpc/unix_socket.h"

namespace gemm {

/// Serves LocalRequest. Its calls block, so each connection has a thread.
class LocalSocket {
 public:
  static constexpr int64_t kMostConnections = 2048;

  /// `address` must be this daemon's. Throws kSystem.
  LocalSocket(const Address& address, const Gate& gate, Frontend& frontend);

  /// Closes all connections, and so releases their regions.
  ~LocalSocket();

 private:
  struct Connection {
    Budget::Share place;
    Descriptor socket;
    std::atomic<bool> over = false;
    std::jthread thread;
  };

  void Accept(Descriptor socket, uid_t uid);

  const Gate& gate_;
  Frontend& frontend_;
  Budget places_;
  std::list<Connection> connections_;  // For the accepting thread.
  std::optional<UnixSocket> socket_;
};

}  // namespace gemm
