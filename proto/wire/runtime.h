#pragma once

#include <grpc/grpc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>

#include "common/base/arithmetic.h"
#include "common/os/process_limits.h"

namespace gemm::wire {

/// gRPC takes new buffers for each message. malloc would give their pages back each time, and the
/// faults cost up to a third of a transfer's rate. Once glibc's has freed a large block, it keeps
/// twice that size for each arena. Unlike mallopt, this leaves a program's own settings in force.
inline void KeepMessageBuffers() {
  void* volatile block = std::malloc(16 * kMiB);
  std::free(block);
}

/// Keeps gRPC initialised until the process ends. Its global shutdown, which would otherwise follow
/// the last channel or server, blocks for 10 s after any write that had to wait for its socket.
inline void KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, [] {
    KeepMessageBuffers();
    grpc_init();
  });
}

/// Does that too. Hold what it returns for as long as a channel or a server: gRPC starts threads
/// for the first of those, and hangs or aborts if it cannot. So this throws kSystem unless there is
/// room for them, and for `more_threads`.
[[nodiscard]] inline std::shared_ptr<const void> UseGrpc(int more_threads) {
  struct Users {
    std::mutex mutex;  // Guards present.
    std::weak_ptr<const void> present;
  };
  static auto* const users = new Users;  // A thread may connect while the process exits.
  const std::lock_guard lock(users->mutex);
  if (std::shared_ptr<const void> use = users->present.lock()) return use;
  // A pool that goes by the machine's cores, and its timers and executors.
  const int pool = static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 4U, 32U));
  CheckRoomForThreads(pool + 6 + more_threads);
  KeepGrpcRunning();
  auto use = std::make_shared<char>();
  users->present = use;
  return use;
}

}  // namespace gemm::wire
