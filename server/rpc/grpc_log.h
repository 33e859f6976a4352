#pragma once

namespace gemm {

/// Sends gRPC's own messages to the daemon's log while it lasts, and nowhere afterwards.
class GrpcLog {
 public:
  GrpcLog();
  GrpcLog(const GrpcLog&) = delete;
  GrpcLog& operator=(const GrpcLog&) = delete;
  ~GrpcLog();
};

}  // namespace gemm
