#include "client/src/local_connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "client/src/interruption.h"
#include "common/os/packet.h"
#include "gemm/v1/gemm.pb.h"

namespace gemm {

using namespace std::chrono_literals;

std::unique_ptr<LocalConnection> LocalConnection::Open(const Address& address,
                                                       const std::string& session,
                                                       const std::string& token) {
  if (!address.is_unix()) return nullptr;
  // It lies beside the socket itself, and not beside a link to that.
  std::error_code error;
  Address real = address;
  if (std::filesystem::is_symlink(address.socket, error)) {
    real.socket = std::filesystem::canonical(address.socket, error);
  }
  Descriptor socket =
      error ? Descriptor() : ConnectTo(real.RegionPath(), SOCK_SEQPACKET | SOCK_NONBLOCK);
  if (!socket) return nullptr;
  auto connection = std::make_unique<LocalConnection>(std::move(socket));
  v1::LocalRequest request;
  request.set_attach(session);
  request.set_token(token);
  v1::LocalResponse response;
  if (!connection->Ask(request, response, DeadlineAfter(std::chrono::seconds(10))) ||
      response.has_failure()) {
    return nullptr;
  }
  connection->most_bytes_ =
      std::min(response.max_packet_bytes(), MostPacketBytes(connection->socket_));
  return connection;
}

// A child that kept the socket would hide its parent's death from the daemon.
LocalConnection::LocalConnection(Descriptor socket)
    : socket_(std::move(socket)), fork_hook_({.in_child = [this] {
        alive_ = false;
        socket_ = Descriptor();
      }}) {}

std::optional<Descriptor> LocalConnection::Ask(const v1::LocalRequest& request,
                                               v1::LocalResponse& response,
                                               const Deadline& deadline,
                                               const std::function<bool()>& worth_waiting) {
  // An interrupted call still has regions to give back, which takes the daemon a moment.
  const Deadline patience = DeadlineAfter(1s);
  const auto await = [&] {
    while (!AwaitPacket(socket_, Interruption::NextLook(deadline))) {
      if (TimeLeft(deadline) == 0s || !worth_waiting()) return false;
      if (TimeLeft(patience) == 0s && Interruption::Happened()) return false;
    }
    return true;
  };
  if (alive_ && SendPacket(socket_, request.SerializeAsString(), Descriptor()) && await()) {
    std::optional<Packet> packet = ReceivePacket(socket_);
    if (packet && response.ParseFromString(packet->bytes)) return std::move(packet->file);
  }
  if (alive_.exchange(false)) shutdown(socket_.get(), SHUT_RDWR);
  return std::nullopt;
}

}  // namespace gemm
