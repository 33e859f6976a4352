#include "server/rpc/local_socket.h"

#include <sys/socket.h>

#include <system_error>
#include <utility>

namespace gemm {

LocalSocket::LocalSocket(const Address& address, const Gate& gate, Connections& all,
                         Frontend& frontend)
    : gate_(gate),
      all_(all),
      frontend_(frontend),
      places_(kMostConnections, {.leaves_room = gate.options().opens_socket()}),
      socket_(std::in_place, address.LocalPath(), SOCK_STREAM, gate.options().socket_mode,
              [this](Descriptor socket, uid_t uid) { Accept(std::move(socket), uid); }) {}

LocalSocket::~LocalSocket() {
  socket_.reset();
  const std::lock_guard lock(mutex_);
  for (const Connection& connection : connections_) {
    if (connection.served) connection.served->Shutdown();
  }
}

// A client whose connection is closed at once turns to gRPC.
void LocalSocket::Accept(Descriptor socket, uid_t uid) {
  const bool admitted = all_.Admit(socket);
  const std::lock_guard lock(mutex_);
  connections_.remove_if([](const Connection& connection) { return !connection.served; });
  std::optional<Budget::Share> place = places_.TryTake(CallerOfUid(uid), 1);
  if (!admitted || !place) {
    frontend_.CountSharingRefusal();
    return;
  }
  Connection& added = connections_.emplace_back(
      std::move(*place),
      std::make_unique<LocalConnection>(std::move(socket), uid, all_, frontend_));
  try {
    added.thread = std::jthread([this, &added] {
      added.served->Serve(gate_, switchboard_);
      const std::lock_guard closing(mutex_);
      added.served.reset();
    });
  } catch (const std::system_error&) {
    frontend_.CountSharingRefusal();
    connections_.pop_back();
  }
}

}  // namespace gemm
