#include "tests/support/relay.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <utility>

#include "common/os/address.h"
#include "common/os/unix_socket.h"
#include "tests/support/eventually.h"

namespace gemm::test {

Relay::Relay(std::vector<std::string> daemons, int64_t bytes, Fault fault)
    : bytes_(bytes), fault_(fault), listener_(ListenAt(folder_ / "s", SOCK_STREAM)) {
  EXPECT_TRUE(listener_);
  thread_ = std::jthread([this, daemons = std::move(daemons)] { Serve(daemons); });
}

Relay::~Relay() { shutdown(listener_.get(), SHUT_RDWR); }

void Relay::Serve(const std::vector<std::string>& daemons) {
  std::vector<std::jthread> carriers;
  while (Descriptor accepted{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
    const std::lock_guard lock(mutex_);
    const int64_t bytes = bytes_;
    const int client = sockets_.emplace_back(std::move(accepted)).get();
    const Address daemon = Address::Parse(daemons[connections_++ % daemons.size()]);
    const int server = sockets_.emplace_back(ConnectTo(daemon.socket, SOCK_STREAM)).get();
    carriers.emplace_back([=, this] {
      Carry(client, server, bytes);
      ++closed_;
    });
    carriers.emplace_back([=, this] { Carry(server, client, bytes); });
  }
  CutAll();
}

void Relay::CutAll() {
  const std::lock_guard lock(mutex_);
  for (const Descriptor& one : sockets_) shutdown(one.get(), SHUT_RDWR);
}

void Relay::Carry(int from, int to, int64_t bytes) {
  std::array<char, 16384> buffer{};
  int64_t passed = 0;
  bool busy = false;
  for (ssize_t got = 0; (got = recv(from, buffer.data(), buffer.size(), 0)) > 0;) {
    if (passed >= bytes && fault_ != Fault::kAlter) continue;
    const size_t sevens = std::string_view(buffer.data(), got).find("777");
    if (passed >= bytes && sevens != std::string_view::npos) buffer[sevens] = '8';
    if (send(to, buffer.data(), got, MSG_NOSIGNAL) != got) break;
    passed += got;
    if (passed >= kBusyBytes && !std::exchange(busy, true)) ++busy_;
    if (passed < bytes) continue;
    ++faults_;
    if (fault_ == Fault::kCut) break;
    if (fault_ == Fault::kHold && Eventually([this] { return bytes_ == INT64_MAX; })) {
      bytes = INT64_MAX;
    }
  }
  for (const int end : {from, to}) shutdown(end, SHUT_RDWR);
}

}  // namespace gemm::test
