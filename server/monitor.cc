#include "server/monitor.h"

#include <httplib.h>

#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "common/text.h"

namespace gemm {
namespace {

using httplib::Request;
using httplib::Response;

void AnswerProbe(Response& response, const std::optional<std::string>& trouble) {
  response.status = trouble ? 503 : 200;
  response.set_content(trouble.value_or("ok") + "\n", "text/plain");
}

std::optional<std::string> FaultOf(const Lifecycle& lifecycle) {
  const std::optional<Error> fault = lifecycle.fault();
  return fault ? std::optional<std::string>(fault->what()) : std::nullopt;
}

}  // namespace

Monitor::Monitor(Address address, Frontend& frontend)
    : address_(std::move(address)), server_(std::make_unique<httplib::Server>()) {
  const Lifecycle& lifecycle = frontend.lifecycle();
  server_->Get("/metrics", [&frontend](const Request&, Response& response) {
    response.set_content(frontend.ScrapeMetrics(), "text/plain; version=0.0.4; charset=utf-8");
  });
  server_->Get("/healthz", [&lifecycle](const Request&, Response& response) {
    AnswerProbe(response, FaultOf(lifecycle));
  });
  server_->Get("/readyz", [&lifecycle](const Request&, Response& response) {
    AnswerProbe(response, lifecycle.stopping()
                              ? std::optional(FaultOf(lifecycle).value_or("stopping"))
                              : std::nullopt);
  });
  // A connection has a thread for as long as it is open, and probes must not wait for one.
  server_->new_task_queue = [] { return new httplib::ThreadPool(8); };
  server_->set_keep_alive_max_count(1);
  server_->set_keep_alive_timeout(1);
  server_->set_read_timeout(1);
  server_->set_payload_max_length(0);
  Bind();
  thread_ = std::jthread([this] { server_->listen_after_bind(); });
  // Before that, it would not hear of a stop.
  while (!server_->is_running()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

Monitor::~Monitor() { server_->stop(); }

void Monitor::Bind() {
  // Not the library's SO_REUSEPORT, or two daemons would share a port.
  server_->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  if (address_.port != 0 && server_->bind_to_port(address_.host, address_.port)) return;
  const int port = address_.port == 0 ? server_->bind_to_any_port(address_.host) : -1;
  if (port < 0) {
    Fail(ErrorCode::kSystem, "--metrics: cannot listen on ", Quote(address_.ToString()),
         ": in use, or not allowed");
  }
  address_.port = port;
}

}  // namespace gemm
