#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <climits>

#include "common/text.h"
#include "proto/wire/runtime.h"
#include "server/rpc/service.h"

namespace gemm {
namespace {

// Messages arrive before they can be admitted, so their number is capped too.
constexpr int kMaxCallsPerConnection = 256;

}  // namespace

RpcServer::RpcServer(std::span<const Listener> listeners, Frontend& frontend)
    : service_(MakeService(frontend)) {
  wire::KeepGrpcRunning();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(service_.get());
  builder.SetMaxReceiveMessageSize(wire::kMaxDataMessageBytes);
  // gRPC applies that limit only after it has inflated a message, to whatever size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two daemons would share a port.
  const auto keepalive = static_cast<int>(wire::kKeepalive.count());
  // The kernel reports the death of a unix peer, while pings would also drop one that is suspended.
  const auto is_unix = [](const Listener& listener) { return listener.address().is_unix(); };
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS,
                             std::ranges::all_of(listeners, is_unix) ? INT_MAX : keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, keepalive / 3);

  std::string all;
  std::vector<int> ports(listeners.size());
  for (const Listener& listener : listeners) {
    const Address& address = listener.address();
    builder.AddListeningPort(address.is_unix() ? address.ToTarget() : address.ToString(),
                             grpc::InsecureServerCredentials(), &ports[addresses_.size()]);
    addresses_.push_back(address);
    if (address.is_unix() && frontend.regions().info().limit_bytes > 0) {
      try {
        local_sockets_.emplace_back(address, frontend);
      } catch (const Error& error) {
        spdlog::warn("clients get no shared memory, and stream instead: {}", error.what());
      }
    }
    all += Cat(all.empty() ? "" : " and ", Quote(address.ToString()));
  }
  server_ = builder.BuildAndStart();
  if (!server_) Fail(ErrorCode::kSystem, "cannot listen on ", all, ": in use, or not allowed");
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!addresses_[i].is_unix()) addresses_[i].port = ports[i];
  }
  server_->GetHealthCheckService()->SetServingStatus("gemm.v1.Gemm", true);
}

RpcServer::~RpcServer() {
  server_->GetHealthCheckService()->Shutdown();
  server_->Shutdown(std::chrono::system_clock::now());
}

}  // namespace gemm
