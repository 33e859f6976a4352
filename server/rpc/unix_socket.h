#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "common/os/descriptor.h"
#include "server/rpc/acceptor.h"

namespace gemm {

/// Listens at a path, and tells which user each connection is from.
class UnixSocket {
 public:
  /// Called as an Acceptor's is.
  using Accepted = std::function<void(Descriptor connection, uid_t uid)>;

  /// `type` is as for socket(2), and SOCK_NONBLOCK in it is for the connections. A socket that a
  /// killed daemon left is taken over; anything else there stays. Throws kSystem.
  UnixSocket(std::string path, int type, mode_t mode, Accepted accepted);

  /// Removes the socket, and leaves its connections alone.
  ~UnixSocket();

 private:
  const std::string path_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace gemm
