#include "client/src/transport/grpc/channel.h"

#include <grpcpp/create_channel_posix.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "client/src/transport/grpc/grpc_carrier.h"
#include "common/os/unix_socket.h"
#include "proto/wire/runtime.h"
#include "proto/wire/status.h"

namespace gemm {
namespace {

// For the stream, and to reconnect.
constexpr int kThreadsOfALink = 2;

grpc::ChannelArguments Arguments() {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // http_proxy would capture even loopback.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // They would keep a copy of each message.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, static_cast<int>(wire::kKeepalive.count()));
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return arguments;
}

// gRPC may have closed the descriptor by then, and another file may have its number.
std::function<void()> CloseInChild(int descriptor) {
  struct stat own{};
  fstat(descriptor, &own);
  return [descriptor, own] {
    struct stat now{};
    if (fstat(descriptor, &now) == 0 && now.st_dev == own.st_dev && now.st_ino == own.st_ino) {
      close(descriptor);
    }
  };
}

// gRPC ends its account of a failed connection with the system's own words.
std::string_view LastCause(std::string_view message) {
  const size_t colon = message.rfind(": ");
  return colon == std::string_view::npos ? message : message.substr(colon + 2);
}

// Where the two ends disagree about TLS, gRPC reports little more than a closed socket.
std::string WhyNotConnected(std::string_view message, const CarrierOptions& options) {
  const auto has = [&](std::string_view words) { return message.find(words) != std::string::npos; };
  const Credentials& credentials = options.credentials;
  std::string cause = Escape(LastCause(message));
  if (options.address.is_unix()) return cause;
  if (has("not in peer certificate") || has("Hostname Verification")) {
    return Cat("its certificate is not for ", Quote(options.address.host),
               "; give the host as the certificate has it");
  }
  if (has("andshake") && credentials.uses_tls()) {
    return "the TLS handshake failed: it does not use TLS, its certificate has expired or is not "
           "signed by the authority in --tls-ca, or it does not accept yours; check the TLS "
           "settings on both sides";
  }
  if (!has("closed") && !has("reset by peer") && !has("Broken pipe") && !has("http2")) return cause;
  if (!credentials.uses_tls()) return cause + "; if it uses TLS, give --tls-ca or GEMM_TLS_CA";
  return cause + (credentials.certificate.empty()
                      ? "; if it wants a client certificate, give --tls-cert and --tls-key"
                      : "; it may not accept your certificate");
}

}  // namespace

Channel::Channel(const CarrierOptions& options) : options_(options) {
  const Address& address = options.address;
  const Credentials& credentials = options.credentials;
  Descriptor socket;
  if (address.is_unix()) {
    // Newer versions of gRPC tell the daemon's handlers no more of a connection than this name.
    socket = ConnectWithOwnName(address.socket, SOCK_STREAM | SOCK_NONBLOCK);
    if (!socket) throw options.Loss(false, SystemMessage(errno));
    // The daemon learns of a local client's death from its socket, so a child must not keep that.
    in_child_.emplace(CloseInChild(socket.get()));
  }
  RefuseGrpcAfterFork();
  runtime_ = wire::UseGrpc(kThreadsOfALink);
  grpc::ChannelArguments arguments = Arguments();
  if (socket) {
    channel_ = grpc::CreateCustomInsecureChannelFromFd("localhost", socket.Release(), arguments);
    return;
  }
  // The certificate is checked against the name, whichever of its addresses is meant.
  if (!address.ip.empty()) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address.ToString());
  channel_ = grpc::CreateCustomChannel(
      "dns:///" + address.Direct().ToString(),
      credentials.uses_tls() ? grpc::SslCredentials({credentials.authorities, credentials.key,
                                                     credentials.certificate})
                             : grpc::InsecureChannelCredentials(),
      arguments);
}

Error Channel::ErrorOf(const grpc::Status& status, const grpc::ClientContext& context,
                       bool heard) const {
  if (status.ok()) return options_.Loss(heard, "it closed the stream");
  Error error = wire::FromStatus(status, context);
  if (error.code() == ErrorCode::kUnauthenticated) return error;
  return options_.Loss(
      heard, heard ? Escape(LastCause(error.what())) : WhyNotConnected(error.what(), options_));
}

}  // namespace gemm
