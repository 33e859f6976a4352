#include "server/monitor.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <optional>
#include <utility>

#include "common/base/text.h"
#include "common/os/process_limits.h"
#include "server/rpc/acceptor.h"
#include "server/rpc/tcp_socket.h"

namespace gemm {
namespace {

constexpr size_t kMostExchanges = 32;
constexpr size_t kMostRequestBytes = 32768;

struct HttpReply {
  std::string_view status;
  std::string body;
  std::string_view type = "text/plain";
};

HttpReply ReplyToProbe(const std::optional<std::string>& trouble) {
  return {trouble ? "503 Service Unavailable" : "200 OK", trouble.value_or("ok") + "\n"};
}

HttpReply ReplyTo(std::string_view path, Frontend& frontend) {
  if (path == "/metrics") {
    return {"200 OK", frontend.ScrapeMetrics(), "text/plain; version=0.0.4; charset=utf-8"};
  }
  const Lifecycle& lifecycle = frontend.lifecycle();
  std::optional<std::string> trouble;
  if (const std::optional<Error> fault = lifecycle.fault()) trouble = fault->what();
  if (path == "/healthz") return ReplyToProbe(trouble);
  if (!trouble && lifecycle.stopping()) trouble = "stopping";
  if (path == "/readyz") return ReplyToProbe(trouble);
  return {"404 Not Found", "the paths are /metrics, /healthz and /readyz\n"};
}

}  // namespace

Monitor::Monitor(Address address, Frontend& frontend)
    : address_(std::move(address)),
      frontend_(frontend),
      listeners_(About("--metrics", [this] { return ListenOnTcp(address_); })) {
  for (const Descriptor& listener : listeners_) {
    fcntl(listener.get(), F_SETFL, O_NONBLOCK);
    // A probe is accepted only with its request, so it cannot be pushed out before that has come.
    SetSocketOption(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, /*seconds*/ 1);
  }
  thread_ = StartThread([this](const std::stop_token& stop) { Run(stop); });
}

Monitor::~Monitor() {
  thread_.request_stop();
  for (const Descriptor& listener : listeners_) shutdown(listener.get(), SHUT_RDWR);
}

void Monitor::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::vector<pollfd> watched;
    for (const Exchange& exchange : exchanges_) {
      const short wanted = exchange.unsent.empty() ? POLLIN : POLLOUT;
      watched.push_back({exchange.socket.get(), wanted, 0});
    }
    for (const Descriptor& listener : listeners_) watched.push_back({listener.get(), POLLIN, 0});
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    auto event = watched.begin();
    for (auto exchange = exchanges_.begin(); exchange != exchanges_.end();) {
      const bool goes_on = (event++)->revents == 0 || Advance(*exchange);
      exchange = goes_on ? std::next(exchange) : exchanges_.erase(exchange);
    }
    for (const Descriptor& listener : listeners_) {
      if ((event++)->revents != 0) Accept(listener);
    }
  }
}

void Monitor::Accept(const Descriptor& listener) {
  Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket) {
    if (exchanges_.size() == kMostExchanges) exchanges_.pop_front();
    exchanges_.push_back({std::move(socket)});
  } else if (IsShortage(errno)) {
    if (!exchanges_.empty()) exchanges_.pop_front();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

// Reads or writes what it can. False when the connection is done with.
bool Monitor::Advance(Exchange& exchange) const {
  auto& [socket, request, unsent] = exchange;
  if (unsent.empty()) {
    std::array<char, 4096> block{};
    const ssize_t count = recv(socket.get(), block.data(), block.size(), 0);
    if (count <= 0) return count < 0 && errno == EAGAIN;
    request.append(block.data(), count);
    const bool whole =
        request.find("\n\r\n") != std::string::npos || request.find("\n\n") != std::string::npos;
    if (!whole) return request.size() < kMostRequestBytes;
    unsent = Answer(request);
  }
  const ssize_t count = send(socket.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
  if (count < 0) return errno == EAGAIN;
  return !unsent.erase(0, count).empty();
}

std::string Monitor::Answer(std::string_view request) const {
  const std::vector<std::string_view> words = Split(request.substr(0, request.find('\n')), ' ');
  HttpReply reply{"400 Bad Request", "send GET or HEAD, over HTTP/1\n"};
  try {
    if (words.size() == 3 && (words[0] == "GET" || words[0] == "HEAD")) {
      reply = ReplyTo(words[1].substr(0, words[1].find('?')), frontend_);
    }
  } catch (const std::exception&) {
    reply = {"500 Internal Server Error", Cat(CurrentError().what(), "\n")};
  }
  return Cat("HTTP/1.1 ", reply.status, "\r\nContent-Type: ", reply.type,
             "\r\nContent-Length: ", reply.body.size(), "\r\nConnection: close\r\n\r\n",
             words[0] == "HEAD" ? "" : reply.body);
}

}  // namespace gemm
