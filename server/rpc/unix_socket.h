#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <thread>

#include "common/descriptor.h"

namespace gemm {

/// Listens at a path, and tells which user each connection is from.
class UnixSocket {
 public:
  /// Called for one connection at a time, on the socket's own thread. It must not throw.
  using Accepted = std::function<void(Descriptor connection, uid_t uid)>;

  /// `type` is as for socket(2), and SOCK_NONBLOCK in it is for the connections. A socket that a
  /// killed daemon left is taken over; anything else there stays. Throws kSystem.
  UnixSocket(std::string path, int type, mode_t mode, Accepted accepted);

  /// Removes the socket, and leaves its connections alone.
  ~UnixSocket();

 private:
  void Accept(int flags, const std::stop_token& stop);

  const std::string path_;
  const Accepted accepted_;
  Descriptor listener_;
  std::jthread accepting_;
};

}  // namespace gemm
