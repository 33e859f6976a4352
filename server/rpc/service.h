#pragma once

#include <memory>

#include "server/frontend/frontend.h"

namespace grpc {
class Service;
}

namespace gemm {

/// The handlers of gemm.v1.Gemm.
std::unique_ptr<grpc::Service> MakeService(Frontend& frontend);

}  // namespace gemm
