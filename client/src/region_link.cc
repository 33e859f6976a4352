#include "client/src/region_link.h"

#include <sys/socket.h>

#include <filesystem>
#include <utility>

#include "common/arithmetic.h"
#include "common/packet.h"
#include "gemm/v1/gemm.pb.h"

namespace gemm {

struct RegionLink::Answer {
  v1::RegionResponse response;
  Descriptor file;
};

std::unique_ptr<RegionLink> RegionLink::Open(const Address& address, const std::string& session) {
  if (!address.is_unix()) return nullptr;
  // It lies beside the socket itself, and not beside a link to that.
  std::error_code error;
  Address real = address;
  if (std::filesystem::is_symlink(address.socket, error)) {
    real.socket = std::filesystem::canonical(address.socket, error);
  }
  Descriptor socket = error ? Descriptor() : ConnectTo(real.RegionPath(), SOCK_SEQPACKET);
  if (!socket) return nullptr;
  auto link = std::make_unique<RegionLink>(std::move(socket));
  v1::RegionRequest request;
  request.set_attach(session);
  const std::optional<Answer> answer = link->Ask(request);
  if (!answer) return nullptr;
  link->shortages_ = answer->response.shortages();
  return link;
}

// A child that kept the socket would hide its parent's death from the daemon.
RegionLink::RegionLink(Descriptor socket)
    : socket_(std::move(socket)), fork_hook_({.in_child = [this] {
        alive_ = false;
        socket_ = Descriptor();
      }}) {}

std::optional<RegionLink::Created> RegionLink::Create(int64_t bytes) {
  v1::RegionRequest request;
  request.set_create(bytes);
  std::optional<Answer> answer = Ask(request, bytes);
  if (!answer) return std::nullopt;
  return Created{answer->response.region_id(), std::move(answer->file)};
}

bool RegionLink::Pin(const std::string& id, int64_t bytes) {
  v1::RegionRequest request;
  request.set_pin(id);
  return Ask(request, bytes).has_value();
}

void RegionLink::Release(const std::string& id) {
  v1::RegionRequest request;
  request.set_release(id);
  Ask(request);
}

bool RegionLink::IsUnused(const std::string& id) {
  v1::RegionRequest request;
  request.set_check(id);
  const std::optional<Answer> answer = Ask(request);
  return answer && !answer->response.in_use();
}

bool RegionLink::PollShortage() {
  v1::RegionRequest request;
  request.set_poll(true);
  const std::optional<Answer> answer = Ask(request);
  return answer &&
         shortages_.exchange(answer->response.shortages()) != answer->response.shortages();
}

void RegionLink::NoteStreamed() {
  v1::RegionRequest request;
  request.set_streamed(true);
  Ask(request);
}

std::optional<RegionLink::Answer> RegionLink::Ask(const v1::RegionRequest& request, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (!alive_) return std::nullopt;
  const timeval patience{.tv_sec = 10 + (bytes / kGiB), .tv_usec = 0};
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  std::optional<Packet> packet = SendPacket(socket_, request.SerializeAsString(), Descriptor())
                                     ? ReceivePacket(socket_)
                                     : std::nullopt;
  Answer answer;
  if (!packet || !answer.response.ParseFromString(packet->bytes)) {
    alive_ = false;
    shutdown(socket_.get(), SHUT_RDWR);
    return std::nullopt;
  }
  if (answer.response.has_failure()) return std::nullopt;
  answer.file = std::move(packet->file);
  return answer;
}

}  // namespace gemm
