#include "server/rpc/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/stat.h>

#include <cerrno>
#include <memory>
#include <string>
#include <utility>

#include "common/text.h"

namespace gemm {
namespace {

bool IsLoopback(const addrinfo& info) {
  if (info.ai_family == AF_INET) {
    const in_addr host = reinterpret_cast<const sockaddr_in*>(info.ai_addr)->sin_addr;
    return ntohl(host.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return info.ai_family == AF_INET6 &&
         IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(info.ai_addr)->sin6_addr);
}

Descriptor Lock(const Address& address) {
  const std::string path = address.LockPath();
  struct flock whole{};
  whole.l_type = F_WRLCK;
  while (true) {
    Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!lock || fcntl(lock.get(), F_OFD_SETLK, &whole) != 0) {
      const std::string cause =
          errno == EWOULDBLOCK ? "another gemmd is listening there" : SystemMessage(errno);
      Fail(ErrorCode::kSystem, "cannot listen on ", Quote(address.ToString()), ": ", cause);
    }
    // A daemon that was just leaving may have removed the file between the two calls.
    struct stat status{};
    if (fstat(lock.get(), &status) != 0 || status.st_nlink > 0) return lock;
  }
}

// Whether only this machine can connect: a unix socket, or a host with loopback addresses alone.
bool IsLocal(const Address& address) {
  if (address.is_unix()) return true;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), nullptr, nullptr, &first); error != 0) {
    Refuse("cannot listen on ", Quote(address.ToString()), ": ", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  for (const addrinfo* info = first; info != nullptr; info = info->ai_next) {
    if (!IsLoopback(*info)) return false;
  }
  return true;
}

}  // namespace

Listener::Listener(Address address, bool insecure) : address_(std::move(address)) {
  if (!IsLocal(address_) && !insecure) {
    Refuse(Quote(address_.ToString()),
           " can be reached from other machines, and gemmd neither encrypts nor authenticates; "
           "listen on 127.0.0.1 or a unix socket, or pass --insecure on a network that you trust");
  }
  if (!address_.is_unix()) return;
  lock_ = Lock(address_);
  if (address_.HasListener()) {
    unlink(address_.LockPath().c_str());
    Fail(ErrorCode::kSystem, "cannot listen on ", Quote(address_.ToString()),
         ": another program is listening there");
  }
}

Listener::~Listener() {
  if (lock_) unlink(address_.LockPath().c_str());
}

}  // namespace gemm
