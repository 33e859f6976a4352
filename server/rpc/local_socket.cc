#include "server/rpc/local_socket.h"

#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <utility>

#include "common/packet.h"
#include "common/text.h"
#include "server/rpc/local_calls.h"

namespace gemm {

LocalSocket::LocalSocket(const Address& address, Frontend& frontend)
    : path_(address.RegionPath()), frontend_(frontend) {
  // One that a killed daemon left is taken over. Anything else there stays.
  std::error_code ignored;
  if (std::filesystem::is_socket(path_, ignored) && !ConnectTo(path_, SOCK_SEQPACKET) &&
      errno == ECONNREFUSED) {
    unlink(path_.c_str());
  }
  listener_ = ListenAt(path_, SOCK_SEQPACKET);
  if (!listener_) {
    Fail(ErrorCode::kSystem, "cannot listen on ", Quote(path_), ": ", SystemMessage(errno));
  }
  accepting_ = std::jthread([this](const std::stop_token& stop) { Accept(stop); });
}

LocalSocket::~LocalSocket() {
  unlink(path_.c_str());
  accepting_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);
  accepting_.join();
  for (const Connection& connection : connections_) shutdown(connection.socket.get(), SHUT_RDWR);
}

// A client whose connection is closed at once streams instead.
void LocalSocket::Accept(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    connections_.remove_if([](const Connection& connection) { return connection.over.load(); });
    if (!socket) {
      // Descriptors may come free.
      if (!stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
      continue;
    }
    if (connections_.size() == kMostConnections) {
      frontend_.regions().CountRefusal();
      continue;
    }
    Connection& added = connections_.emplace_back();
    added.socket = std::move(socket);
    try {
      added.thread = std::jthread([this, &added] {
        ServeLocalCalls(added.socket, frontend_);
        added.over = true;
      });
    } catch (const std::system_error&) {
      frontend_.regions().CountRefusal();
      connections_.pop_back();
    }
  }
}

}  // namespace gemm
