#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include "server/frontend/frontend.h"
#include "server/rpc/connections.h"
#include "server/rpc/conversation.h"
#include "server/rpc/gate.h"

namespace grpc {
class Service;
}

namespace gemm {

/// The handlers of gemm.v1.Gemm, for the connections of one local user, or else for TCP.
/// `parting` ends the streams that clients keep open.
std::unique_ptr<grpc::Service> MakeService(Frontend& frontend, const Gate& gate,
                                           Connections& connections, Switchboard& switchboard,
                                           std::optional<uid_t> uid, std::stop_token parting);

}  // namespace gemm
