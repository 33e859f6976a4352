// Where a daemon listens: "unix:PATH" or "HOST:PORT".
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace gemm {

struct Address {
  std::filesystem::path socket;  ///< Empty for TCP.
  std::string host;              ///< An IPv6 address has no brackets here.
  int port = 0;

  /// Throws kInvalidArgument.
  static Address Parse(std::string_view text);

  /// The socket that is private to this user. Its folder need not exist, but if it does and others
  /// could put a socket of their own there, this throws.
  static Address Default();

  bool is_unix() const { return !socket.empty(); }

  /// False if this unix socket does not exist, or nobody accepts connections on it.
  bool HasListener() const;

  /// A daemon holds an open-file-description lock on this file for as long as the socket is its
  /// own.
  std::string LockPath() const { return socket.native() + ".lock"; }
  bool IsClaimed() const;

  /// The socket beside this one, on which the daemon hands out shared memory.
  std::string RegionPath() const { return socket.native() + ".shm"; }

  std::string ToString() const;

  /// As gRPC reads it: a URI for a socket, so that '?' and '%' in a path stay part of the path.
  std::string ToTarget() const;
};

}  // namespace gemm
