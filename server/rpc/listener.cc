#include "server/rpc/listener.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <string>
#include <utility>

#include "common/base/text.h"

namespace gemm {
namespace {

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

}  // namespace

Listener::Listener(Address address) : address_(std::move(address)) {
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
