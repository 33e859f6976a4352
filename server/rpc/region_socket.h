// The socket beside a unix address, where clients get regions: gRPC cannot pass a descriptor.
#pragma once

#include <atomic>
#include <list>
#include <string>
#include <thread>

#include "common/address.h"
#include "common/descriptor.h"
#include "server/frontend/frontend.h"

namespace gemm {

/// Serves RegionRequest. Its calls block, so each connection has a thread.
class RegionSocket {
 public:
  static constexpr size_t kMostConnections = 1024;
  static constexpr size_t kMostRegionsPerConnection = 256;

  /// `address` must be this daemon's. Throws kSystem.
  RegionSocket(const Address& address, Frontend& frontend);

  /// Closes all connections, and so releases their regions.
  ~RegionSocket();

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
