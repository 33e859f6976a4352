#include "server/rpc/server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <chrono>
#include <climits>
#include <future>

#include "common/text.h"
#include "proto/wire/runtime.h"
#include "server/frontend/log_limit.h"
#include "server/rpc/service.h"

namespace gemm {
namespace {

// Messages arrive before they can be admitted, so their number is capped too.
constexpr int kMaxCallsPerConnection = 256;

// How often gRPC reads the certificates again, so that renewing them needs no restart.
constexpr unsigned kSecondsBetweenReadings = 5;

std::shared_ptr<grpc::ServerCredentials> TcpCredentials(const AccessOptions& access) {
  if (access.tls_cert.empty()) return grpc::InsecureServerCredentials();
  namespace tls = grpc::experimental;
  tls::TlsServerCredentialsOptions options(std::make_shared<tls::FileWatcherCertificateProvider>(
      access.tls_key, access.tls_cert, access.tls_client_ca, kSecondsBetweenReadings));
  options.watch_identity_key_cert_pairs();
  if (!access.tls_client_ca.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}

void Configure(grpc::ServerBuilder& builder, bool local) {
  builder.SetMaxReceiveMessageSize(wire::kMaxDataMessageBytes);
  // gRPC applies that limit only after it has inflated a message, to whatever size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two daemons would share a port.
  const auto keepalive = static_cast<int>(wire::kKeepalive.count());
  // The kernel reports the death of a unix peer, while pings would also drop one that is suspended.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, local ? INT_MAX : keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, keepalive / 3);
}

}  // namespace

// One gRPC server: for a local user's connections, or for the TCP addresses, whose ports it sets.
class RpcServer::Endpoint {
 public:
  Endpoint(const RpcServer& owner, std::optional<uid_t> uid, std::span<Address* const> addresses)
      : service_(MakeService(owner.frontend_, owner.gate_, uid, owner.parting_.get_token())) {
    grpc::ServerBuilder builder;
    builder.RegisterService(service_.get());
    Configure(builder, uid.has_value());
    std::string all;
    for (Address* address : addresses) {
      all += Cat(all.empty() ? "" : " and ", Quote(address->ToString()));
      builder.AddListeningPort(address->ToString(), TcpCredentials(owner.gate_.options()),
                               &address->port);
    }
    server_ = builder.BuildAndStart();
    if (!server_) Fail(ErrorCode::kSystem, "cannot listen on ", all, ": in use, or not allowed");
    server_->GetHealthCheckService()->SetServingStatus("gemm.v1.Gemm", true);
    if (!owner.healthy_) FailHealth();
  }
  ~Endpoint() { CloseAtOnce(); }

  void Add(Descriptor connection) {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.Release());
  }
  void FailHealth() { server_->GetHealthCheckService()->Shutdown(); }
  void CloseAtOnce() { server_->Shutdown(std::chrono::system_clock::now()); }

  // gRPC sends each peer a ping behind all that it has sent, and keeps the connection for the
  // answer.
  std::future<void> StartClosing() {
    return std::async(std::launch::async, [this] { server_->Shutdown(); });
  }
  void CutOff() { grpc_server_cancel_all_calls(server_->c_server()); }

 private:
  const std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

RpcServer::RpcServer(std::span<const Listener> listeners, const Gate& gate, Frontend& frontend)
    : gate_(gate), frontend_(frontend) {
  wire::KeepGrpcRunning();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  for (const Listener& listener : listeners) addresses_.push_back(listener.address());
  std::vector<Address*> tcp;
  for (Address& address : addresses_) {
    if (!address.is_unix()) tcp.push_back(&address);
  }
  if (!tcp.empty()) endpoints_[std::nullopt] = std::make_unique<Endpoint>(*this, std::nullopt, tcp);

  for (const Address& address : addresses_) {
    if (!address.is_unix()) continue;
    try {
      if (frontend.regions().info().limit_bytes > 0) {
        local_sockets_.emplace_back(address, gate, frontend);
      }
    } catch (const Error& error) {
      spdlog::warn("clients get no shared memory, and stream instead: {}", error.what());
    }
    unix_sockets_.emplace_back(
        address.socket, SOCK_STREAM | SOCK_NONBLOCK, gate.options().socket_mode,
        [this](Descriptor connection, uid_t uid) { Accept(std::move(connection), uid); });
  }
}

RpcServer::~RpcServer() = default;

void RpcServer::Accept(Descriptor connection, uid_t uid) {
  const std::lock_guard lock(mutex_);
  try {
    if (!endpoints_.contains(uid)) {
      if (endpoints_.size() - endpoints_.count(std::nullopt) == kMostLocalUsers) {
        Fail(ErrorCode::kOverloaded, kMostLocalUsers, " other users have connected");
      }
      endpoints_.emplace(uid, std::make_unique<Endpoint>(*this, uid, std::span<Address* const>()));
    }
    endpoints_.at(uid)->Add(std::move(connection));
  } catch (const std::exception& error) {
    static LogLimit limit("connections that were closed");
    if (limit.Allows(spdlog::level::err))
      spdlog::error("cannot serve uid {}: {}", uid, error.what());
  }
}

void RpcServer::FailHealth() {
  const std::lock_guard lock(mutex_);
  healthy_ = false;
  for (const auto& [uid, endpoint] : endpoints_) endpoint->FailHealth();
}

void RpcServer::Close(const std::function<bool()>& is_patient) {
  unix_sockets_.clear();
  const std::lock_guard lock(mutex_);
  if (!is_patient()) {
    for (const auto& [uid, endpoint] : endpoints_) endpoint->CloseAtOnce();
    return;
  }
  std::vector<std::pair<Endpoint*, std::future<void>>> closing;
  closing.reserve(endpoints_.size());
  for (const auto& [uid, endpoint] : endpoints_) {
    closing.emplace_back(endpoint.get(), endpoint->StartClosing());
  }
  for (const auto& [endpoint, closed] : closing) {
    while (closed.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      parting_.request_stop();  // After the pings, since a client with no call open reads nothing.
      if (!is_patient()) endpoint->CutOff();
    }
  }
}

}  // namespace gemm
