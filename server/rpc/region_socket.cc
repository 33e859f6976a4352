#include "server/rpc/region_socket.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <set>
#include <utility>

#include "common/packet.h"
#include "common/text.h"
#include "proto/wire/convert.h"
#include "server/rpc/service.h"

namespace gemm {
namespace {

// One connection's session, and the regions that go with that connection.
class Borrower {
 public:
  explicit Borrower(Frontend& frontend) : frontend_(frontend), regions_(frontend.regions()) {}

  void Serve(const Descriptor& socket) {
    while (const std::optional<Packet> packet = ReceivePacket(socket)) {
      v1::RegionResponse response;
      Descriptor file;
      try {
        v1::RegionRequest request;
        if (!request.ParseFromString(packet->bytes)) Refuse("the packet is not a RegionRequest");
        wire::RefuseUnknownFields(request);
        Answer(request, response, file);
      } catch (const std::exception&) {
        *response.mutable_failure() = wire::ToProto(CurrentError());
      }
      response.set_shortages(regions_.shortages());
      if (!SendPacket(socket, response.SerializeAsString(), file)) break;
    }
    shutdown(socket.get(), SHUT_RDWR);
    for (const std::string& id : ids_) regions_.Release(owner_, id);
  }

 private:
  using Request = v1::RegionRequest;

  void Answer(const Request& request, v1::RegionResponse& response, Descriptor& file) {
    if (owner_.session.empty() != (request.call_case() == Request::kAttach)) {
      Refuse("attach must come first, and once");
    }
    switch (request.call_case()) {
      case Request::kAttach:
        if (request.attach().empty()) Refuse("attach needs a session's id");
        frontend_.CheckOwner({kAnonymous, request.attach()});
        owner_ = {kAnonymous, request.attach()};
        break;
      case Request::kCreate: {
        Regions::Created created = Create(request.create());
        response.set_region_id(created.id);
        file = std::move(created.file);
        break;
      }
      case Request::kPin: Pin(Own(request.pin())); break;
      case Request::kRelease:
        regions_.Release(owner_, Own(request.release()));
        ids_.erase(request.release());
        break;
      case Request::kCheck:
        response.set_in_use(regions_.InUse(owner_, Own(request.check())));
        break;
      case Request::kPoll: break;
      case Request::kStreamed: regions_.CountRefusal(); break;
      default: Refuse("the packet has no call");
    }
  }

  Regions::Created Create(int64_t bytes) {
    if (ids_.size() == RegionSocket::kMostRegionsPerConnection) {
      Fail(ErrorCode::kOverloaded, "the connection has ", ids_.size(),
           " regions, which is its limit");
    }
    Regions::Created created = regions_.Create(owner_, bytes);
    ids_.insert(created.id);
    return created;
  }

  void Pin(const std::string& id) {
    try {
      regions_.Pin(owner_, id);
    } catch (const Error& error) {
      spdlog::warn("a client gets no shared memory: {}", error.what());
      throw;
    }
  }

  const std::string& Own(const std::string& id) const {
    if (!ids_.contains(id)) Fail(ErrorCode::kNotFound, "the connection has no region ", Quote(id));
    return id;
  }

  Frontend& frontend_;
  Regions& regions_;
  Owner owner_;
  std::set<std::string> ids_;
};

}  // namespace

RegionSocket::RegionSocket(const Address& address, Frontend& frontend)
    : path_(address.RegionPath()), frontend_(frontend) {
  // One that a killed daemon left is taken over. Anything else there stays.
  std::error_code ignored;
  if (std::filesystem::is_socket(path_, ignored) && !ConnectTo(path_, SOCK_SEQPACKET) &&
      errno == ECONNREFUSED) {
    unlink(path_.c_str());
  }
  listener_ = ListenAt(path_, SOCK_SEQPACKET);
  if (!listener_) {
    Fail(ErrorCode::kSystem, "cannot listen on ", Quote(path_), ": ", SystemMessage(errno));
  }
  accepting_ = std::jthread([this](const std::stop_token& stop) { Accept(stop); });
}

RegionSocket::~RegionSocket() {
  unlink(path_.c_str());
  accepting_.request_stop();
  shutdown(listener_.get(), SHUT_RDWR);
  accepting_.join();
  for (const Connection& connection : connections_) shutdown(connection.socket.get(), SHUT_RDWR);
}

// A client whose connection is closed at once streams instead.
void RegionSocket::Accept(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    connections_.remove_if([](const Connection& connection) { return connection.over.load(); });
    if (!socket) {
      // Descriptors may come free.
      if (!stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
      continue;
    }
    if (connections_.size() == kMostConnections) {
      frontend_.regions().CountRefusal();
      continue;
    }
    Connection& added = connections_.emplace_back();
    added.socket = std::move(socket);
    try {
      added.thread = std::jthread([this, &added] {
        Borrower(frontend_).Serve(added.socket);
        added.over = true;
      });
    } catch (const std::system_error&) {
      frontend_.regions().CountRefusal();
      connections_.pop_back();
    }
  }
}

}  // namespace gemm
