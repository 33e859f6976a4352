#include "common/os/packet.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <tuple>

#include "common/base/arithmetic.h"
#include "common/os/spin.h"

namespace gemm {
namespace {

constexpr int64_t kMostBytes = 192 * kKiB;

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

// A message with room for one descriptor.
struct Envelope {
  Envelope(char* bytes, size_t size) : data{bytes, size} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));  // The padding would take a second one.
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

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

int64_t MostPacketBytes(const Descriptor& socket) {
  int room = 0;
  socklen_t size = sizeof room;
  getsockopt(socket.get(), SOL_SOCKET, SO_SNDBUF, &room, &size);
  return std::min(kMostBytes, room - kKiB);
}

bool SendPacket(const Descriptor& socket, std::string_view bytes, const Descriptor& file) {
  Envelope envelope(const_cast<char*>(bytes.data()), bytes.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  const int number = file.get();
  std::memcpy(CMSG_DATA(rights), &number, sizeof number);
  if (!file) envelope.header.msg_controllen = 0;
  return TEMP_FAILURE_RETRY(sendmsg(socket.get(), &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT)) >=
         0;
}

bool AwaitPacket(const Descriptor& socket,
                 std::optional<std::chrono::steady_clock::time_point> deadline) {
  const auto ready_within = [&](int64_t milliseconds) {
    pollfd watched{.fd = socket.get(), .events = POLLIN, .revents = 0};
    return poll(&watched, 1, static_cast<int>(std::min<int64_t>(milliseconds, INT_MAX))) > 0;
  };
  if (LookOut([&] { return ready_within(0); })) return true;
  while (true) {
    const auto left =
        deadline ? *deadline - std::chrono::steady_clock::now() : std::chrono::years(1);
    if (left.count() <= 0) return ready_within(0);
    if (ready_within(std::chrono::ceil<std::chrono::milliseconds>(left).count())) return true;
  }
}

std::optional<Packet> ReceivePacket(const Descriptor& socket) {
  const ssize_t size = TEMP_FAILURE_RETRY(recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC));
  if (size <= 0 || size > kMostBytes) return std::nullopt;
  Packet packet{std::string(size, '\0'), Descriptor()};
  Envelope envelope(packet.bytes.data(), packet.bytes.size());
  const ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket.get(), &envelope.header, MSG_CMSG_CLOEXEC));
  if (got != size) return std::nullopt;
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
    packet.file = Descriptor(number);
  }
  return packet;
}

}  // namespace gemm
