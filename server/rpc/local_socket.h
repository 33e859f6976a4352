// The socket beside a unix address, for what gRPC cannot do: pass a descriptor, and answer a
// small product without a hand-over between threads.
#pragma once

#include <atomic>
#include <list>
#include <string>
#include <thread>

#include "common/address.h"
#include "common/descriptor.h"
#include "server/frontend/frontend.h"

namespace gemm {

/// Serves LocalRequest. Its calls block, so each connection has a thread.
class LocalSocket {
 public:
  static constexpr size_t kMostConnections = 2048;

  /// `address` must be this daemon's. Throws kSystem.
  LocalSocket(const Address& address, Frontend& frontend);

  /// Closes all connections, and so releases their regions.
  ~LocalSocket();

 private:
  struct Connection {
    Descriptor socket;
    std::atomic<bool> over = false;
    std::jthread thread;
  };

  void Accept(const std::stop_token& stop);

  const std::string path_;
  Frontend& frontend_;
  Descriptor listener_;
  std::list<Connection> connections_;  // For the accepting thread.
  std::jthread accepting_;
};

}  // namespace gemm
