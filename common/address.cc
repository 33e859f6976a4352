#include "common/address.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>

#include "common/descriptor.h"
#include "common/packet.h"
#include "common/text.h"

namespace gemm {
namespace {

Address UnixAddress(const std::filesystem::path& path) {
  constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - 1;
  if (path.native().size() > kLongest) {
    Refuse("the socket path ", Quote(path.native()), " has ", path.native().size(),
           " bytes, but at most ", kLongest, " fit");
  }
  return {.socket = path, .host = ""};
}

}  // namespace

Address Address::Parse(std::string_view text) {
  constexpr std::string_view kUnix = "unix:";
  if (text.starts_with(kUnix) && text.size() > kUnix.size()) {
    return UnixAddress(std::filesystem::path(text.substr(kUnix.size())).lexically_normal());
  }
  if (const size_t colon = text.rfind(':'); colon != std::string_view::npos) {
    std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    uint16_t port = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + colon + 1, end, port);
    if (parsed.ec == std::errc() && parsed.ptr == end && !host.empty() &&
        host.find_first_of(bracketed ? "/?#, " : "/?#, :") == std::string_view::npos) {
      return {.socket = "", .host = std::string(host), .port = port};
    }
  }
  Refuse(Quote(text), " is not an address; write unix:PATH or HOST:PORT");
}

Address Address::Default() {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  const std::filesystem::path folder = runtime != nullptr && *runtime == '/'
                                           ? Cat(runtime, "/gemmd")
                                           : Cat("/tmp/gemmd-", geteuid());
  struct stat status{};
  if (lstat(folder.c_str(), &status) == 0 &&
      (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077) != 0)) {
    Fail(ErrorCode::kSystem, Quote(folder.native()),
         " must be a folder of this user's with mode 700; remove it or name another address");
  }
  return UnixAddress(folder / "gemmd.sock");
}

bool Address::HasListener() const {
  return ConnectTo(socket, SOCK_STREAM | SOCK_NONBLOCK) ||
         (errno != ENOENT && errno != ECONNREFUSED);
}

bool Address::IsClaimed() const {
  const Descriptor file(open(LockPath().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct flock whole{};
  whole.l_type = F_RDLCK;
  return file && fcntl(file.get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

std::string Address::ToString() const {
  if (is_unix()) return Cat("unix:", socket.native());
  return Cat(host.find(':') == std::string::npos ? host : Cat("[", host, "]"), ":", port);
}

std::string Address::ToTarget() const {
  if (!is_unix()) return Cat("dns:///", ToString());
  std::string target = "unix:";
  for (const char c : socket.native()) {
    switch (c) {
      case '%': target += "%25"; break;
      case '?': target += "%3F"; break;
      case '#': target += "%23"; break;
      case ',': target += "%2C"; break;
      default: target += c;
    }
  }
  return target;
}

}  // namespace gemm
