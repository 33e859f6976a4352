#include "server/rpc/local_calls.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <utility>

#include "common/base/text.h"
#include "common/os/packet.h"
#include "server/rpc/calls.h"

namespace gemm {
namespace {

constexpr size_t kMostRegions = 256;

using Request = v1::LocalRequest;
using Response = v1::LocalResponse;

class LocalCalls {
 public:
  LocalCalls(const Descriptor& socket, uid_t uid, const Gate& gate, Connections& connections,
             Frontend& frontend)
      : socket_(socket),
        uid_(uid),
        gate_(gate),
        connections_(connections),
        frontend_(frontend),
        regions_(frontend.regions()),
        most_bytes_(MostPacketBytes(socket)) {}

  void Serve() {
    while (const std::optional<Packet> packet = Receive()) {
      // Its answer may have arrived a moment before it is marked as sent.
      if (multiplying_.valid() && !Await(multiplying_)) break;
      try {
        auto request = std::make_shared<Request>();
        if (!request->ParseFromString(packet->bytes)) Refuse("the packet is not a LocalRequest");
        wire::RefuseUnknownFields(*request);
        Answer(std::move(request));
      } catch (const std::exception&) {
        const Error error = CurrentError();
        frontend_.metrics().CountRefusal(error.code());
        SendFailure(error);
      }
    }
    shutdown(socket_.get(), SHUT_RDWR);
    closed_.request_stop();
    if (multiplying_.valid()) multiplying_.get();
    for (const std::string& id : ids_) regions_.Release(owner_, id);
  }

 private:
  struct Sending {
    explicit Sending(Budget::Share held) : errand(std::move(held)) {}
    Budget::Share errand;
    std::promise<void> done;
  };

  std::optional<Packet> Receive() const {
    AwaitPacket(socket_, std::nullopt);
    return ReceivePacket(socket_);
  }

  // False if the connection closes first.
  bool Await(std::future<void>& answered) const {
    while (answered.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      pollfd watched{.fd = socket_.get(), .events = 0, .revents = 0};
      if (poll(&watched, 1, 0) > 0) return false;
    }
    answered.get();
    return true;
  }

  void AddShortages(Response& response) const {
    const Shortages::State shortages = regions_.shortages(owner_);
    response.set_shortages(shortages.count);
    response.set_wanted_bytes(shortages.wanted_bytes);
  }

  void Answer(std::shared_ptr<const Request> owned) {
    const Request& request = *owned;
    if (owner_.session.empty() != (request.call_case() == Request::kAttach)) {
      Refuse("attach must come first, and once");
    }
    Response response;
    Descriptor file;
    if (request.call_case() != Request::kPoll) call_.SetWorking(true);
    switch (request.call_case()) {
      case Request::kMultiply: Multiply(std::move(owned)); return;
      case Request::kAttach:
        Attach(request);
        response.set_max_packet_bytes(most_bytes_);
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
      case Request::kGiveWay:
        regions_.GiveWay(owner_, Own(request.give_way()));
        ids_.erase(request.give_way());
        break;
      case Request::kCheck:
        response.set_in_use(regions_.InUse(owner_, Own(request.check())));
        break;
      case Request::kPoll: break;
      case Request::kStreamed: regions_.CountRefusal(); break;
      default: Refuse("the packet has no call");
    }
    AddShortages(response);
    Send(response, file);
  }

  void Attach(const Request& request) {
    const Pass pass = gate_.Identify(request.token(), CallerOfUid(uid_));
    const Owner owner{pass.caller, request.attach()};
    if (owner.session.empty()) Refuse("attach needs a session's id");
    frontend_.CheckOwner(owner);
    owner_ = owner;
    call_.Join(connections_, Connections::NameOf(socket_), owner.session);
    on_revoked_.emplace(pass.revoked, [this] { shutdown(socket_.get(), SHUT_RDWR); });
  }

  // A worker sends the answer, so that this thread is free to see the connection close.
  void Multiply(std::shared_ptr<const Request> request) {
    IncomingProduct call{.owner = owner_, .product = wire::FromProto(request->multiply())};
    call.storage = std::move(request);
    const auto sent = std::make_shared<Sending>(frontend_.lifecycle().NewErrand());
    std::future<void> future = sent->done.get_future();
    frontend_.Multiply(std::move(call), closed_.get_token(),
                       {.succeed =
                            [this, sent](MultiplyResult result) {
                              SendResult(std::move(result));
                              sent->done.set_value();
                            },
                        .fail =
                            [this, sent](const Error& error) {
                              SendFailure(error);
                              sent->done.set_value();
                            }});
    multiplying_ = std::move(future);
  }

  void SendResult(MultiplyResult result) {
    Response response;
    *response.mutable_multiply() = ToResponse(result);
    result.data.reset();  // Its memory is back before the client hears.
    AddShortages(response);
    if (const size_t bytes = response.ByteSizeLong(); std::cmp_greater(bytes, most_bytes_)) {
      SendFailure({ErrorCode::kTooLarge,
                   Cat("the answer has ", bytes, " bytes, but a packet may have at most ",
                       most_bytes_, "; give the result a region, or call through gRPC")});
    } else if (!Send(response, Descriptor()) && result.id_is_new) {
      frontend_.Delete(owner_.caller, result.matrix_id);
    }
  }

  void SendFailure(const Error& error) {
    Response response;
    *response.mutable_failure() = wire::ToProto(error);
    AddShortages(response);
    Send(response, Descriptor());
  }

  bool Send(const Response& response, const Descriptor& file) {
    const bool sent = SendPacket(socket_, response.SerializeAsString(), file);
    if (!sent) shutdown(socket_.get(), SHUT_RDWR);
    call_.SetWorking(!ids_.empty());  // Its regions would end with the connection.
    return sent;
  }

  Regions::Created Create(int64_t bytes) {
    if (ids_.size() == kMostRegions) {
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

  std::string Own(const std::string& id) const {
    if (!ids_.contains(id)) Fail(ErrorCode::kNotFound, "the connection has no region ", Quote(id));
    return id;
  }

  const Descriptor& socket_;
  const uid_t uid_;
  const Gate& gate_;
  Connections& connections_;
  Frontend& frontend_;
  Regions& regions_;
  const int64_t most_bytes_;
  Owner owner_;
  std::set<std::string> ids_;
  std::stop_source closed_;
  std::future<void> multiplying_;
  Connections::Call call_;
  std::optional<std::stop_callback<std::function<void()>>> on_revoked_;
};

}  // namespace

void ServeLocalCalls(const Descriptor& socket, uid_t uid, const Gate& gate,
                     Connections& connections, Frontend& frontend) {
  LocalCalls(socket, uid, gate, connections, frontend).Serve();
}

}  // namespace gemm
