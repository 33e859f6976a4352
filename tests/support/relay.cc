#include "tests/support/relay.h"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <vector>

#include "common/address.h"

namespace gemm::test {
namespace {

// `attach` is bind or connect.
Descriptor Open(const std::string& address, int (*attach)(int, const sockaddr*, socklen_t)) {
  Descriptor opened(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  Address::Parse(address).socket.native().copy(name.sun_path, sizeof name.sun_path - 1);
  EXPECT_EQ(attach(opened.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name), 0);
  return opened;
}

}  // namespace

Relay::Relay(const std::string& daemon, int64_t bytes, Fault fault)
    : bytes_(bytes), fault_(fault), listener_(Open(address(), bind)) {
  listen(listener_.get(), SOMAXCONN);
  thread_ = std::jthread([this, daemon] { Serve(daemon); });
}

Relay::~Relay() { shutdown(listener_.get(), SHUT_RDWR); }

void Relay::Serve(const std::string& daemon) {
  std::vector<Descriptor> sockets;
  std::vector<std::jthread> carriers;
  while (Descriptor accepted{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    const int client = sockets.emplace_back(std::move(accepted)).get();
    const int server = sockets.emplace_back(Open(daemon, connect)).get();
    carriers.emplace_back([=, this] { Carry(client, server); });
    carriers.emplace_back([=, this] { Carry(server, client); });
  }
  for (const Descriptor& one : sockets) shutdown(one.get(), SHUT_RDWR);
}

void Relay::Carry(int from, int to) {
  std::array<char, 16384> buffer{};
  int64_t passed = 0;
  for (ssize_t got = 0; (got = recv(from, buffer.data(), buffer.size(), 0)) > 0;) {
    if (passed >= bytes_) continue;
    if (send(to, buffer.data(), got, MSG_NOSIGNAL) != got) break;
    passed += got;
    if (passed < bytes_) continue;
    ++faults_;
    if (fault_ == Fault::kCut) break;
  }
  for (const int end : {from, to}) shutdown(end, SHUT_RDWR);
}

}  // namespace gemm::test
