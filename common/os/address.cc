#include "common/os/address.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <set>

#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/unix_socket.h"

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

std::string Address::Describe() const {
  return ip.empty() ? ToString() : Cat(ToString(), " (", ip, ")");
}

bool Address::IsPlainlyLocal() const {
  return is_unix() || (ip.empty() && host == "localhost") || IsLoopbackNumber(Direct().host);
}

std::vector<std::string> Address::LookUp() const {
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, nullptr, &first); error != 0) {
    Fail(ErrorCode::kUnavailable, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::set<std::string> numbers;
  for (const addrinfo* info = first; info != nullptr; info = info->ai_next) {
    std::array<char, NI_MAXHOST> number{};
    if (getnameinfo(info->ai_addr, info->ai_addrlen, number.data(), number.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      numbers.emplace(number.data());
    }
  }
  return {numbers.begin(), numbers.end()};
}

bool IsIpNumber(const std::string& host) {
  in6_addr either{};
  return inet_pton(AF_INET, host.c_str(), &either) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &either) == 1;
}

bool IsLoopbackNumber(const std::string& host) {
  if (in_addr four{}; inet_pton(AF_INET, host.c_str(), &four) == 1) {
    return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  in6_addr six{};
  return inet_pton(AF_INET6, host.c_str(), &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

}  // namespace gemm
