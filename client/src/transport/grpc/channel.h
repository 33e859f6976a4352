#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <optional>

#include "client/src/transport/carrier.h"
#include "common/os/fork.h"

namespace gemm {

/// A gRPC channel with a connection of its own. It borrows `options`.
class Channel {
 public:
  /// Throws Error.
  explicit Channel(const CarrierOptions& options);

  const std::shared_ptr<grpc::Channel>& get() const { return channel_; }

  /// The Error of a stream that ended with `status`, before the daemon was `heard` or after.
  Error ErrorOf(const grpc::Status& status, const grpc::ClientContext& context, bool heard) const;

 private:
  const CarrierOptions& options_;
  std::shared_ptr<const void> runtime_;
  std::optional<ForkHook> in_child_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace gemm
