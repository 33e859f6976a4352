#include "common/os/unix_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <tuple>

namespace gemm {
namespace {

// `attach` is bind or connect.
Descriptor Open(const std::filesystem::path& path, int type,
                int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.native().size() >= sizeof name.sun_path) {
    errno = ENAMETOOLONG;
    return Descriptor();
  }
  path.native().copy(name.sun_path, sizeof name.sun_path);
  Descriptor opened(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  const auto* address = reinterpret_cast<const sockaddr*>(&name);
  if (!opened || TEMP_FAILURE_RETRY(attach(opened.get(), address, sizeof name)) != 0) {
    return Descriptor();
  }
  return opened;
}

}  // namespace

Descriptor ConnectTo(const std::filesystem::path& path, int type) {
  return Open(path, type, connect);
}

Descriptor ConnectWithOwnName(const std::filesystem::path& path, int type) {
  return Open(path, type, [](int socket, const sockaddr* address, socklen_t size) {
    std::ignore = bind(socket, address, sizeof address->sa_family);
    return connect(socket, address, size);
  });
}

Descriptor ListenAt(const std::filesystem::path& path, int type) {
  Descriptor bound = Open(path, type, bind);
  if (bound && listen(bound.get(), SOMAXCONN) != 0) return Descriptor();
  return bound;
}

}  // namespace gemm
