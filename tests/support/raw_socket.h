// Connections to a test's own daemon that speak no protocol.
#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string>
#include <string_view>

#include "common/base/text.h"
#include "common/os/address.h"
#include "common/os/unix_socket.h"

namespace gemm::test {

/// `text` is a unix socket, or a port of 127.0.0.1.
inline Descriptor ConnectRaw(const std::string& text) {
  const Address address = Address::Parse(text);
  Descriptor connection;
  if (address.is_unix()) {
    connection = ConnectTo(address.socket, SOCK_STREAM);
  } else {
    sockaddr_in name{};
    name.sin_family = AF_INET;
    name.sin_port = htons(static_cast<uint16_t>(address.port));
    name.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    connection = Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (connect(connection.get(), reinterpret_cast<sockaddr*>(&name), sizeof name) != 0) {
      connection = Descriptor();
    }
  }
  if (!connection) Fail(ErrorCode::kSystem, text, ": ", SystemMessage(errno));
  return connection;
}

inline void SendRaw(const Descriptor& socket, std::string_view bytes) {
  send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

inline std::string ReadToEnd(const Descriptor& socket) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = recv(socket.get(), block.data(), block.size(), 0)) > 0;) {
    text.append(block.data(), count);
  }
  return text;
}

inline bool PeerHasClosed(const Descriptor& socket) {
  pollfd watched{.fd = socket.get(), .events = POLLRDHUP, .revents = 0};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace gemm::test
