#include "server/rpc/server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <future>

#include "common/base/text.h"
#include "common/os/process_limits.h"
#include "proto/wire/runtime.h"
#include "server/rpc/service.h"
#include "server/rpc/tcp_socket.h"

namespace gemm {
namespace {

// Messages arrive before they can be admitted, so their number is capped too.
constexpr int kMaxCallsPerConnection = 256;

// How long a TCP peer may be silent. One that is suspended or asleep comes back for its matrices,
// while the connection of one that has died is closed by its kernel.
int MostSilentMs(const Frontend& frontend) {
  const auto time = std::chrono::ceil<std::chrono::milliseconds>(frontend.result_ttl());
  return static_cast<int>(std::clamp<int64_t>(time.count(), wire::kKeepalive.count(), INT_MAX / 4));
}

// Health and reflection run on threads of each server's own.
constexpr int kThreadsOfAServer = 2;

// Those with which gRPC serves callbacks.
int CallbackThreads() {
  return static_cast<int>(std::clamp(std::thread::hardware_concurrency() / 2, 2U, 16U));
}

std::shared_ptr<grpc::ServerCredentials> TcpCredentials(const TlsSet* tls) {
  if (tls == nullptr) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls->client_authorities.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                      : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->client_authorities;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificates});
  return grpc::SslServerCredentials(options);
}

// Hands TCP connections to a server that is yet to be built.
using HandOver = std::function<void(Descriptor connection, const Descriptor& listener)>;

#ifdef GEMM_GRPC_HAS_PASSIVE_LISTENER
// In these versions, the other way aborts if a peer has already reset its connection.
HandOver AddHandOver(grpc::ServerBuilder& builder, const TlsSet* tls) {
  std::unique_ptr<grpc::experimental::PassiveListener> passive;
  builder.experimental().AddPassiveListener(TcpCredentials(tls), passive);
  return [to = std::shared_ptr(std::move(passive))](Descriptor connection, const Descriptor&) {
    const absl::Status status = to->AcceptConnectedFd(connection.Release());
    if (!status.ok()) Fail(ErrorCode::kInternal, "gRPC: ", status.ToString());
  };
}
#else
HandOver AddHandOver(grpc::ServerBuilder& builder, const TlsSet* tls) {
  const std::shared_ptr to = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, TcpCredentials(tls));
  return [to](Descriptor connection, const Descriptor& listener) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.listener_fd = listener.get();
    parameters.fd = connection.Release();
    to->HandleNewConnection(&parameters);
  };
}
#endif

void Configure(grpc::ServerBuilder& builder, bool local, int most_silent_ms) {
  builder.SetMaxReceiveMessageSize(wire::kMaxDataMessageBytes);
  // gRPC applies that limit only after it has inflated a message, to whatever size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  const auto keepalive = static_cast<int>(wire::kKeepalive.count());
  // The kernel reports the death of a unix peer, while pings would also drop one that is suspended.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, local ? INT_MAX : keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, most_silent_ms);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", most_silent_ms);  // In newer versions.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, keepalive / 3);
}

}  // namespace

// One gRPC server: for a local user's connections, or else for TCP.
class RpcServer::Endpoint {
 public:
  Endpoint(RpcServer& owner, std::optional<uid_t> uid, std::shared_ptr<const TlsSet> tls)
      : tls_(std::move(tls)),
        service_(MakeService(owner.frontend_, owner.gate_, owner.connections_, owner.switchboard_,
                             uid, owner.parting_.get_token())) {
    CheckRoomForThreads(kThreadsOfAServer);
    grpc::ServerBuilder builder;
    builder.RegisterService(service_.get());
    Configure(builder, uid.has_value(), MostSilentMs(owner.frontend_));
    if (!uid) hand_over_ = AddHandOver(builder, tls_.get());
    server_ = builder.BuildAndStart();
    if (!server_) Fail(ErrorCode::kSystem, "gRPC cannot start a server");
    server_->GetHealthCheckService()->SetServingStatus("gemm.v1.Gemm", true);
    if (!owner.healthy_) FailHealth();
  }
  ~Endpoint() { CloseAtOnce(); }

  const std::shared_ptr<const TlsSet>& tls() const { return tls_; }

  // Each of its TCP connections holds a copy.
  const std::shared_ptr<const void>& lease() const { return lease_; }
  bool is_leased() const { return lease_.use_count() > 1; }

  void AddLocal(Descriptor connection) {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.Release());
  }
  void AddTcp(Descriptor connection, const Descriptor& listener) {
    hand_over_(std::move(connection), listener);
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
  const std::shared_ptr<const TlsSet> tls_;
  const std::shared_ptr<const void> lease_ = std::make_shared<char>();
  const std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
  HandOver hand_over_;
};

RpcServer::RpcServer(std::span<const Listener> listeners, const Gate& gate, Frontend& frontend)
    : runtime_(wire::UseGrpc(CallbackThreads() + kThreadsOfAServer)),
      gate_(gate),
      frontend_(frontend),
      connections_(Connections::MostForThisProcess()) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  for (const Listener& listener : listeners) addresses_.push_back(listener.address());
  // Now, so that a daemon that cannot start them does not claim to serve.
  if (std::ranges::any_of(addresses_, &Address::is_unix)) EndpointOf(geteuid());
  if (!std::ranges::all_of(addresses_, &Address::is_unix)) TcpEndpoint();

  wire::RefuseUnknownFields(
      v1::MultiplyStreamRequest());  // Protobuf builds its tables on first use.
  frontend.WarmUp(std::ranges::any_of(addresses_, &Address::is_unix),
                  !std::ranges::all_of(addresses_, &Address::is_unix));
  for (Address& address : addresses_) {
    if (address.is_unix()) {
      ListenLocally(address);
      continue;
    }
    for (Descriptor& socket : ListenOnTcp(address)) {
      tcp_sockets_.emplace_back(std::move(socket), SOCK_NONBLOCK,
                                [this](Descriptor connection, const Descriptor& from) {
                                  AcceptTcp(std::move(connection), from);
                                });
    }
  }
}

RpcServer::~RpcServer() = default;

void RpcServer::ListenLocally(const Address& address) {
  try {
    if (frontend_.Info().shared_memory.limit_bytes > 0) {
      local_sockets_.emplace_back(address, gate_, connections_, frontend_);
    }
  } catch (const Error& error) {
    spdlog::warn("clients get no shared memory, and stream instead: {}", error.what());
  }
  unix_sockets_.emplace_back(
      address.socket, SOCK_STREAM | SOCK_NONBLOCK, gate_.options().socket_mode,
      [this](Descriptor connection, uid_t uid) { AcceptLocal(std::move(connection), uid); });
}

void RpcServer::AcceptLocal(Descriptor connection, uid_t uid) {
  if (!connections_.Admit(connection)) return;
  const std::lock_guard lock(mutex_);
  About(Cat("uid ", uid), [&] { EndpointOf(uid).AddLocal(std::move(connection)); });
}

void RpcServer::AcceptTcp(Descriptor connection, const Descriptor& listener) {
  SetSocketOption(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  SetSocketOption(connection, IPPROTO_TCP, TCP_USER_TIMEOUT, MostSilentMs(frontend_));
  const std::lock_guard lock(mutex_);
  Endpoint& endpoint = TcpEndpoint();
  if (connections_.Admit(connection, endpoint.lease()))
    endpoint.AddTcp(std::move(connection), listener);
}

RpcServer::Endpoint& RpcServer::EndpointOf(uid_t uid) {
  if (!local_endpoints_.contains(uid)) {
    if (local_endpoints_.size() == kMostLocalUsers) {
      Fail(ErrorCode::kOverloaded, kMostLocalUsers, " other users have connected");
    }
    local_endpoints_.emplace(uid, &endpoints_.emplace_back(*this, uid, nullptr));
  }
  return *local_endpoints_.at(uid);
}

// A server cannot change its certificate, but by way of files that gRPC reads without a check.
RpcServer::Endpoint& RpcServer::TcpEndpoint() {
  const std::shared_ptr<const TlsSet> tls = gate_.tls();
  if (tcp_endpoint_ != nullptr && tcp_endpoint_->tls() == tls) return *tcp_endpoint_;
  tcp_endpoint_ = &endpoints_.emplace_back(*this, std::nullopt, tls);
  connections_.Sweep();
  endpoints_.remove_if([&](const Endpoint& endpoint) {
    return endpoint.tls() && endpoint.tls() != tls && !endpoint.is_leased();
  });
  return *tcp_endpoint_;
}

void RpcServer::FailHealth() {
  const std::lock_guard lock(mutex_);
  healthy_ = false;
  for (Endpoint& endpoint : endpoints_) endpoint.FailHealth();
}

void RpcServer::Close(const std::function<bool()>& is_patient) {
  unix_sockets_.clear();
  tcp_sockets_.clear();
  const std::lock_guard lock(mutex_);
  if (!is_patient()) {
    for (Endpoint& endpoint : endpoints_) endpoint.CloseAtOnce();
    return;
  }
  std::vector<std::pair<Endpoint*, std::future<void>>> closing;
  closing.reserve(endpoints_.size());
  for (Endpoint& endpoint : endpoints_) closing.emplace_back(&endpoint, endpoint.StartClosing());
  for (const auto& [endpoint, closed] : closing) {
    while (closed.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      parting_.request_stop();  // After the pings, since a client with no call open reads nothing.
      if (!is_patient()) endpoint->CutOff();
    }
  }
}

}  // namespace gemm
