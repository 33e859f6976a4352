// Plain sockets, with a thread at each end of each connection, from and to kept buffers.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "bench/harness.h"
#include "bench/measure/subjects.h"
#include "bench/measure/threads.h"
#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "common/os/descriptor.h"
#include "common/os/parallel.h"

namespace gemm::bench {
namespace {

// The bytes of an upload follow it, and the server repeats it when it has them all.
struct Request {
  enum : int64_t { kUpload, kDownload } kind = kUpload;
  ByteRange range;
};

template <class Result>
Result Checked(Result result, std::string_view call) {
  if (result < 0) Fail(ErrorCode::kSystem, call, " failed: ", SystemMessage(errno));
  return result;
}

class Connection {
 public:
  explicit Connection(Descriptor socket) : socket_(std::move(socket)) {
    const int on = 1;
    Checked(setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  }

  void Send(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t sent = send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      bytes = bytes.subspan(Checked(sent, "send"));
    }
  }
  void Receive(std::span<std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t received = recv(socket_.get(), bytes.data(), bytes.size(), MSG_WAITALL);
      if (received == 0) Fail(ErrorCode::kUnavailable, "the connection was closed");
      bytes = bytes.subspan(Checked(received, "recv"));
    }
  }

  void SendRequest(const Request& request) const { Send(std::as_bytes(std::span(&request, 1))); }
  Request ReceiveRequest() const {
    Request request;
    Receive(std::as_writable_bytes(std::span(&request, 1)));
    return request;
  }

 private:
  Descriptor socket_;
};

Descriptor NewSocket() {
  return Descriptor(Checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
}

sockaddr_in Loopback(int port) {
  return {AF_INET, htons(static_cast<uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
}

ByteRange Share(int64_t bytes, int64_t part, int64_t parts) {
  const int64_t offset = bytes * part / parts;
  return {offset, (bytes * (part + 1) / parts) - offset};
}

template <class Byte>
std::span<Byte> Part(std::span<Byte> bytes, const ByteRange& range) {
  if (range.offset < 0 || range.count < 0 || range.count > std::ssize(bytes) - range.offset) {
    Refuse("a range lies outside the ", bytes.size(), " bytes of the operands");
  }
  return bytes.subspan(range.offset, range.count);
}

void CheckAndClear(std::span<std::byte> answer, std::span<const std::byte> sent) {
  std::atomic<bool> wrong = false;
  InParallel(std::ssize(answer), kMiB, [&](int64_t first, int64_t count) {
    if (std::memcmp(&answer[first], &sent[first], count) != 0) wrong = true;
    std::memset(&answer[first], 0, count);
  });
  if (wrong) Fail(ErrorCode::kInternal, "the bytes that came back are wrong");
}

}  // namespace

void ServeBareTcp(int64_t bytes, const Ready& ready) {
  std::vector<std::byte> buffer(bytes);
  const Descriptor listener = NewSocket();
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof address;
  Checked(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
  Checked(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  Checked(listen(listener.get(), SOMAXCONN), "listen");
  ready(Cat("127.0.0.1:", ntohs(address.sin_port)));
  OnThreads(ClientOptions{}.connections, [&](int64_t) {
    const Connection connection(
        Descriptor(Checked(accept(listener.get(), nullptr, nullptr), "accept")));
    while (true) {
      const Request request = connection.ReceiveRequest();
      const std::span part = Part(std::span(buffer), request.range);
      if (request.kind == Request::kUpload) {
        connection.Receive(part);
        connection.SendRequest(request);
      } else {
        connection.Send(part);
      }
    }
  });
}

Measurements TimeBareTcp(const Trial& trial) {
  const int count = ClientOptions{}.connections;
  const std::span<const std::byte> echoed = Part(trial.operands, {0, trial.result_bytes()});
  std::vector<Connection> connections;  // They outlive the server, so it sees no broken one.
  const DaemonProcess server(ThisProgram(), {"bare-tcp", Cat(trial.operands.size())});
  const sockaddr_in address = Loopback(server.address().port);
  for (int i = 0; i < count; ++i) {
    Descriptor socket = NewSocket();
    Checked(connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "connect");
    connections.emplace_back(std::move(socket));
  }

  std::vector<std::byte> answer(echoed.size());
  const auto upload = [&](int64_t i) {
    const ByteRange range = Share(std::ssize(trial.operands), i, count);
    connections[i].SendRequest({Request::kUpload, range});
    connections[i].Send(Part(trial.operands, range));
    connections[i].ReceiveRequest();
  };
  const auto download = [&](int64_t i) {
    const ByteRange range = Share(std::ssize(answer), i, count);
    connections[i].SendRequest({Request::kDownload, range});
    connections[i].Receive(Part(std::span(answer), range));
  };
  Measurement measurement = trial.Repeat([&] {
    const double time = Milliseconds([&] {
      OnThreads(count, upload);
      OnThreads(count, download);
    });
    CheckAndClear(answer, echoed);
    return time;
  });
  measurement.setting = Cat(count, " connections");
  return {measurement};
}

}  // namespace gemm::bench
