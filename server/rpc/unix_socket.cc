#include "server/rpc/unix_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <utility>

#include "common/packet.h"
#include "common/text.h"

namespace gemm {

UnixSocket::UnixSocket(std::string path, int type, mode_t mode, Accepted accepted)
    : path_(std::move(path)), accepted_(std::move(accepted)) {
  std::error_code ignored;
  if (std::filesystem::is_socket(path_, ignored) && !ConnectTo(path_, type) &&
      errno == ECONNREFUSED) {
    unlink(path_.c_str());
  }
  listener_ = ListenAt(path_, type & ~SOCK_NONBLOCK);
  if (!listener_ || chmod(path_.c_str(), mode) != 0) {
    const std::string cause = SystemMessage(errno);
    Fail(ErrorCode::kSystem, "cannot listen on ", Quote(path_), ": ", cause);
  }
  accepting_ = std::jthread(
      [this, type](const std::stop_token& stop) { Accept(type & SOCK_NONBLOCK, stop); });
}

UnixSocket::~UnixSocket() {
  unlink(path_.c_str());
  accepting_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);
  accepting_.join();
}

void UnixSocket::Accept(int flags, const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    Descriptor connection(accept4(listener_.get(), nullptr, nullptr, flags | SOCK_CLOEXEC));
    ucred peer{};
    socklen_t size = sizeof peer;
    if (connection && getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
      accepted_(std::move(connection), peer.uid);
    } else if (!stop.stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));  // Descriptors may come free.
    }
  }
}

}  // namespace gemm
