#include "server/rpc/unix_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "common/base/text.h"
#include "common/os/unix_socket.h"

namespace gemm {

UnixSocket::UnixSocket(std::string path, int type, mode_t mode, Accepted accepted)
    : path_(std::move(path)) {
  std::error_code ignored;
  if (std::filesystem::is_socket(path_, ignored) && !ConnectTo(path_, type) &&
      errno == ECONNREFUSED) {
    unlink(path_.c_str());
  }
  Descriptor listener = ListenAt(path_, type & ~SOCK_NONBLOCK);
  if (!listener || chmod(path_.c_str(), mode) != 0) {
    const std::string cause = SystemMessage(errno);
    Fail(ErrorCode::kSystem, "cannot listen on ", Quote(path_), ": ", cause);
  }
  acceptor_.emplace(
      std::move(listener), type & SOCK_NONBLOCK,
      [accepted = std::move(accepted)](Descriptor connection, const Descriptor&) {
        ucred peer{};
        socklen_t size = sizeof peer;
        if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
          accepted(std::move(connection), peer.uid);
        }
      });
}

UnixSocket::~UnixSocket() { unlink(path_.c_str()); }

}  // namespace gemm
