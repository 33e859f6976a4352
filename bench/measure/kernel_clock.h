// How to ask a process that has loaded kernel_clock.cc.
#pragma once

#include <sys/socket.h>

#include <cstdlib>
#include <string>

#include "common/base/text.h"
#include "common/os/unix_socket.h"

namespace gemm::bench {

/// GEMM_KERNEL_CLOCK names a folder for the sockets.
inline std::string KernelClockPath(pid_t process) {
  const char* folder = std::getenv("GEMM_KERNEL_CLOCK");
  return folder != nullptr ? Cat(folder, "/", process) : "/dev/null/";
}

/// For how long the GPU runs kernels of `process` during `body`, which must wait for them.
template <class Body>
double KernelMilliseconds(pid_t process, const Body& body) {
  const auto read = [&] {
    const Descriptor socket = ConnectTo(KernelClockPath(process), SOCK_SEQPACKET);
    int64_t answer = 0;
    if (TEMP_FAILURE_RETRY(recv(socket.get(), &answer, sizeof answer, 0)) != sizeof answer) {
      Fail(ErrorCode::kSystem, "process ", process, " has no kernel clock");
    }
    return answer;
  };
  read();
  body();
  const int64_t nanoseconds = read();
  if (nanoseconds <= 0) Fail(ErrorCode::kInternal, "the kernel clock saw no finished kernel");
  return static_cast<double>(nanoseconds) / 1e6;
}

}  // namespace gemm::bench
