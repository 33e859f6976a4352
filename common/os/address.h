// Where a daemon listens: "unix:PATH" or "HOST:PORT".
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace gemm {

struct Address {
  std::filesystem::path socket;  ///< Empty for TCP.
  std::string host;              ///< An IPv6 address has no brackets here.
  int port = 0;
  std::string ip{};  ///< If the host has several addresses, the one that is meant.

  /// Throws kInvalidArgument.
  static Address Parse(std::string_view text);

  /// The socket that is private to this user. Its folder need not exist, but if it does and others
  /// could put a socket of their own there, this throws.
  static Address Default();

  bool is_unix() const { return !socket.empty(); }

  /// Whether it is a unix socket, "localhost" or a loopback number: what no name server can lead
  /// to another machine.
  bool IsPlainlyLocal() const;

  /// The host's addresses, as numbers and in order. Blocks, and throws kUnavailable.
  std::vector<std::string> LookUp() const;

  /// False if this unix socket does not exist, or nobody accepts connections on it.
  bool HasListener() const;

  /// A daemon holds an open-file-description lock on this file for as long as the socket is its
  /// own.
  std::string LockPath() const { return socket.native() + ".lock"; }
  bool IsClaimed() const;

  /// The socket beside this one, which carries calls without gRPC, and descriptors.
  std::string LocalPath() const { return socket.native() + ".shm"; }

  std::string ToString() const;

  /// For messages: with the `ip`, if it has one.
  std::string Describe() const;

  /// What is connected to: the `ip` in place of the host, if it has one.
  Address Direct() const { return ip.empty() ? *this : Address{"", ip, port}; }
};

/// Whether `host` is an IPv4 or IPv6 number, and whether it is one that stays on this machine.
bool IsIpNumber(const std::string& host);
bool IsLoopbackNumber(const std::string& host);

}  // namespace gemm
