#include "client/src/link.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <chrono>
#include <future>
#include <optional>

#include "common/text.h"
#include "proto/wire/messages.h"
#include "proto/wire/runtime.h"
#include "proto/wire/status.h"

namespace gemm {
namespace {

constexpr std::chrono::seconds kConnectTimeout{10};

std::shared_ptr<grpc::Channel> OpenChannel(const Address& address) {
  wire::KeepGrpcRunning();
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // http_proxy would capture even loopback.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // They would keep a copy of each message.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, static_cast<int>(wire::kKeepalive.count()));
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(address.ToTarget(), grpc::InsecureChannelCredentials(),
                                   arguments);
}

// gRPC ends its account of a failed connection with the system's own words.
std::string_view LastCause(std::string_view message) {
  const size_t colon = message.rfind(": ");
  return colon == std::string_view::npos ? message : message.substr(colon + 2);
}

}  // namespace

Link::Link(const Address& address)
    : name_(Quote(address.ToString())), channel_(OpenChannel(address)), stub_(channel_) {
  std::promise<std::optional<Error>> opened;
  std::future<std::optional<Error>> outcome = opened.get_future();
  reader_ = std::thread([this, opened = std::move(opened)]() mutable {
    const auto stream = stub_.OpenSession(&session_context_, {});
    const bool greeted = stream->Read(&greeting_);
    if (greeted) opened.set_value(std::nullopt);
    for (v1::OpenSessionResponse ignored; stream->Read(&ignored);) {
    }
    alive_ = false;
    const grpc::Status status = stream->Finish();
    if (!greeted) opened.set_value(wire::FromStatus(status, session_context_));
  });

  const std::optional<Error> failure =
      outcome.wait_for(kConnectTimeout) == std::future_status::ready
          ? outcome.get()
          : Error(ErrorCode::kDeadlineExceeded,
                  Cat("no answer in ", kConnectTimeout.count(), " s"));
  if (!failure) return;
  session_context_.TryCancel();
  reader_.join();
  Fail(failure->code(), "cannot reach gemmd at ", name_, ": ", Escape(LastCause(failure->what())));
}

Link::~Link() {
  session_context_.TryCancel();
  reader_.join();
}

void Link::Check(const grpc::Status& status, const grpc::ClientContext& context) {
  if (status.ok()) return;
  const Error error = wire::FromStatus(status, context);
  // This client cancels no call, so a cancelled one was cut off by a daemon that is stopping.
  if (error.code() != ErrorCode::kUnavailable && error.code() != ErrorCode::kCancelled) {
    throw Error(error);
  }
  alive_ = false;
  Fail(ErrorCode::kUnavailable, "lost gemmd at ", name_, ": ", Escape(LastCause(error.what())));
}

}  // namespace gemm
