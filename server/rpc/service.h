#pragma once

#include <memory>

#include "server/frontend/frontend.h"

namespace grpc {
class Service;
}

namespace gemm {

/// No transport proves an identity, so all who can connect are this one caller.
inline constexpr const char* kAnonymous = "anonymous";

/// The handlers of gemm.v1.Gemm.
std::unique_ptr<grpc::Service> MakeService(Frontend& frontend);

}  // namespace gemm
