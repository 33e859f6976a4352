#include "client/src/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <future>
#include <optional>
#include <stop_token>

#include "client/src/interruption.h"
#include "common/base/text.h"
#include "common/os/packet.h"
#include "common/os/process_limits.h"
#include "proto/wire/messages.h"
#include "proto/wire/runtime.h"
#include "proto/wire/status.h"

namespace gemm {
namespace {

constexpr std::chrono::seconds kConnectTimeout{10};
// For the session's stream, for the calls' stream, and to reconnect.
constexpr int kThreadsOfALink = 3;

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
ForkHook::Actions CloseInChild(int descriptor) {
  struct stat own{};
  fstat(descriptor, &own);
  return {.in_child = [descriptor, own] {
    struct stat now{};
    if (fstat(descriptor, &now) == 0 && now.st_dev == own.st_dev && now.st_ino == own.st_ino) {
      close(descriptor);
    }
  }};
}

// gRPC ends its account of a failed connection with the system's own words.
std::string_view LastCause(std::string_view message) {
  const size_t colon = message.rfind(": ");
  return colon == std::string_view::npos ? message : message.substr(colon + 2);
}

// Where the two ends disagree about TLS, gRPC reports little more than a closed socket.
std::string WhyNotConnected(std::string_view message, const LinkOptions& options) {
  const auto has = [&](std::string_view words) { return message.find(words) != std::string::npos; };
  const Credentials& credentials = options.credentials;
  std::string cause = Escape(LastCause(message));
  if (options.address.is_unix()) return cause;
  if (has("not in peer certificate") || has("Hostname Verification")) {
    return Cat("its certificate is not for ", Quote(options.address.host));
  }
  if (has("andshake") && credentials.uses_tls()) {
    return "the TLS handshake failed: it does not use TLS, its certificate has expired or is not "
           "signed by the authority in --tls-ca, or it does not accept yours";
  }
  if (!has("closed") && !has("reset by peer") && !has("Broken pipe") && !has("http2")) return cause;
  if (!credentials.uses_tls()) return cause + "; if it uses TLS, give --tls-ca or GEMM_TLS_CA";
  return cause + (credentials.certificate.empty()
                      ? "; if it wants a client certificate, give --tls-cert and --tls-key"
                      : "; it may not accept your certificate");
}

}  // namespace

Channel::Channel(const LinkOptions& options)
    : runtime_(wire::UseGrpc(kThreadsOfALink)),
      name_(Quote(options.address.Describe())),
      token_(options.credentials.token),
      on_lost_(options.on_lost),
      channel_(Open(options.address, options.credentials)),
      stub_(channel_) {
  v1::OpenSessionRequest request;
  request.set_session_id(options.session_id);
  request.set_linger_ns(options.linger.count());
  Prepare(session_context_, std::nullopt);
  std::promise<std::optional<Error>> opened;
  std::future<std::optional<Error>> outcome = opened.get_future();
  reader_ = StartThread([this, request, opened = std::move(opened)]() mutable {
    const auto stream = stub_.OpenSession(&session_context_, request);
    if (!stream->Read(&greeting_)) {
      opened.set_value(wire::FromStatus(stream->Finish(), session_context_));
      return;
    }
    opened.set_value(std::nullopt);
    for (v1::OpenSessionResponse ignored; stream->Read(&ignored);) {
    }
    MarkLost();
    stream->Finish();
  });

  const std::stop_callback cancel(options.stop, [this] { session_context_.TryCancel(); });
  const std::optional<Error> failure =
      AwaitFuture(outcome, DeadlineAfter(kConnectTimeout))
          ? outcome.get()
          : Error(ErrorCode::kDeadlineExceeded,
                  Cat("no answer in ", kConnectTimeout.count(), " s"));
  if (!failure) return;
  session_context_.TryCancel();
  reader_.join();
  if (failure->code() == ErrorCode::kUnauthenticated) {
    Fail(failure->code(), "gemmd at ", name_, " turned you away: ", Escape(failure->what()));
  }
  Fail(failure->code(), "cannot reach gemmd at ", name_, ": ",
       WhyNotConnected(failure->what(), options));
}

// The daemon learns of a local client's death from its socket, so a forked child must not keep
// that.
std::shared_ptr<grpc::Channel> Channel::Open(const Address& address,
                                             const Credentials& credentials) {
  if (!address.is_unix()) {
    grpc::ChannelArguments arguments = Arguments();
    // The certificate is checked against the name, whichever of its addresses is meant.
    if (!address.ip.empty()) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address.ToString());
    return grpc::CreateCustomChannel(
        "dns:///" + address.Direct().ToString(),
        credentials.uses_tls() ? grpc::SslCredentials({credentials.authorities, credentials.key,
                                                       credentials.certificate})
                               : grpc::InsecureChannelCredentials(),
        arguments);
  }
  // Newer versions of gRPC tell the daemon's handlers no more of a connection than this name.
  Descriptor socket = ConnectWithOwnName(address.socket, SOCK_STREAM | SOCK_NONBLOCK);
  if (!socket) {
    const std::string cause = SystemMessage(errno);
    Fail(ErrorCode::kUnavailable, "cannot reach gemmd at ", name_, ": ", cause);
  }
  fork_hook_.emplace(CloseInChild(socket.get()));
  return grpc::CreateCustomInsecureChannelFromFd("localhost", socket.Release(), Arguments());
}

Channel::~Channel() {
  session_context_.TryCancel();
  reader_.join();
}

void Channel::MarkLost() {
  if (alive_.exchange(false)) on_lost_();
}

Error Channel::ErrorOf(const grpc::Status& status, const grpc::ClientContext& context) {
  Error error = wire::FromStatus(status, context);
  if (context.GetServerTrailingMetadata().contains("gemm-reason")) return error;
  switch (status.error_code()) {
    case grpc::DEADLINE_EXCEEDED: return Silence();
    // gRPC has each of these for a call that was cut off, by the network or by a daemon's end.
    case grpc::CANCELLED:
    case grpc::UNAVAILABLE:
    case grpc::UNKNOWN: MarkLost(); return Loss(LastCause(error.what()));
    default: return error;
  }
}

void Channel::Check(const grpc::Status& status, const grpc::ClientContext& context) {
  if (!status.ok()) throw ErrorOf(status, context);
}

Error Channel::Loss(std::string_view cause) const {
  return {ErrorCode::kUnavailable, Cat("lost gemmd at ", name_, ": ", Escape(cause))};
}

Error Channel::Silence() const {
  return {ErrorCode::kDeadlineExceeded,
          Cat("the deadline passed while waiting for gemmd at ", name_)};
}

void Channel::Prepare(grpc::ClientContext& context, const Deadline& deadline) const {
  if (!token_.empty()) context.AddMetadata(wire::kTokenHeader, Cat(wire::kTokenScheme, token_));
  if (deadline) context.set_deadline(std::chrono::system_clock::now() + *TimeLeft(deadline));
}

Events::~Events() {
  context_.TryCancel();
  queue_.Shutdown();
  void* event = nullptr;
  for (bool ok = false; queue_.Next(&event, &ok);) {
  }
}

bool Events::Await() {
  void* event = nullptr;
  bool ok = false;
  while (true) {
    if (Interruption::Happened()) context_.TryCancel();
    const auto until = std::chrono::system_clock::now() + *TimeLeft(Interruption::NextLook());
    const grpc::CompletionQueue::NextStatus status = queue_.AsyncNext(&event, &ok, until);
    if (status != grpc::CompletionQueue::TIMEOUT) return ok;
  }
}

}  // namespace gemm
