#include "server/rpc/tcp_socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <string>

#include "common/base/text.h"

namespace gemm {
namespace {

// No descriptor if this machine lacks that address, or its whole family.
Descriptor ListenOnNumber(const std::string& number, int& port) {
  addrinfo wanted{};
  wanted.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(number.c_str(), Cat(port).c_str(), &wanted, &found)) {
    Fail(ErrorCode::kSystem, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  Descriptor listener(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (listener) {
    SetSocketOption(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (found->ai_family == AF_INET6) SetSocketOption(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  }
  if (!listener || bind(listener.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), found->ai_addr, &found->ai_addrlen) != 0) {
    if (errno == EAFNOSUPPORT || errno == EADDRNOTAVAIL) return Descriptor();
    Fail(ErrorCode::kSystem, SystemMessage(errno));
  }
  port = ntohs(found->ai_family == AF_INET6
                   ? reinterpret_cast<const sockaddr_in6*>(found->ai_addr)->sin6_port
                   : reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_port);
  return listener;
}

}  // namespace

std::vector<Descriptor> ListenOnTcp(Address& address) {
  const std::string name = Quote(address.ToString());
  try {
    std::vector<Descriptor> listeners;
    for (const std::string& number : address.LookUp()) {
      const bool any = number == "0.0.0.0" || number == "::";
      Descriptor listener = ListenOnNumber(any ? "::" : number, address.port);
      if (!listener && any) listener = ListenOnNumber("0.0.0.0", address.port);
      if (listener) listeners.push_back(std::move(listener));
    }
    if (listeners.empty()) Fail(ErrorCode::kSystem, "it is not an address of this machine");
    return listeners;
  } catch (const Error& error) {
    Fail(ErrorCode::kSystem, "cannot listen on ", name, ": ", error.what());
  }
}

void SetSocketOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

}  // namespace gemm
