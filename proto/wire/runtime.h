#pragma once

#include <grpc/grpc.h>

#include <mutex>

namespace gemm::wire {

/// Keeps gRPC initialised until the process ends. Its global shutdown, which would otherwise follow
/// the last channel or server, blocks for 10 s after any write that had to wait for its socket.
inline void KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, grpc_init);
}

}  // namespace gemm::wire
