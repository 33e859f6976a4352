#include "server/rpc/acceptor.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <utility>

#include "common/base/text.h"
#include "common/os/process_limits.h"
#include "server/log_limit.h"

namespace gemm {

Acceptor::Acceptor(Descriptor listener, int flags, Accepted accepted)
    : listener_(std::move(listener)),
      accepted_(std::move(accepted)),
      thread_(StartThread([this, flags](const std::stop_token& stop) { Run(flags, stop); })) {}

Acceptor::~Acceptor() {
  thread_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);
}

void Acceptor::Run(int flags, const std::stop_token& stop) const {
  static LogLimit limit("connections that could not be served");
  bool was_short = false;
  while (!stop.stop_requested()) {
    Descriptor connection(accept4(listener_.get(), nullptr, nullptr, flags | SOCK_CLOEXEC));
    if (const int error = errno; !connection) {
      if (!IsShortage(error)) continue;
      if (!std::exchange(was_short, true)) {
        spdlog::error("cannot accept connections for now: {}", SystemMessage(error));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      continue;
    }
    was_short = false;
    try {
      accepted_(std::move(connection), listener_);
    } catch (const std::exception& error) {
      if (limit.Allows(spdlog::level::err)) {
        spdlog::error("cannot serve a connection: {}", error.what());
      }
    }
  }
}

bool IsShortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
}

}  // namespace gemm
