// The one place that translates between gemm::Error and gRPC's statuses.
#pragma once

#include <grpcpp/support/status.h>

#include "gemm/error.h"

namespace grpc {
class ClientContext;
class ServerContextBase;
}  // namespace grpc

namespace gemm::wire {

/// Also adds the reason to the call's trailers.
grpc::Status ToStatus(const Error& error, grpc::ServerContextBase& context);

/// The error of a finished call that failed, whether gemmd or gRPC itself failed it.
Error FromStatus(const grpc::Status& status, const grpc::ClientContext& context);

}  // namespace gemm::wire
