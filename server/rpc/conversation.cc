#include "server/rpc/conversation.h"

#include <utility>

#include "common/base/text.h"
#include "common/os/random.h"

namespace gemm {
namespace {

constexpr size_t kMostRegions = 256;

void StopAll(std::vector<std::stop_source> calls) {
  for (; !calls.empty(); calls.pop_back()) calls.back().request_stop();
}

}  // namespace

std::string Switchboard::Add(Entry entry) {
  std::string id = RandomName();
  const std::lock_guard lock(mutex_);
  entries_.emplace(id, std::move(entry));
  return id;
}

void Switchboard::Remove(const std::string& id) {
  const std::lock_guard lock(mutex_);
  entries_.erase(id);
}

Switchboard::Entry Switchboard::Find(const std::string& caller, const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.owner.caller != caller) {
    Fail(ErrorCode::kNotFound, "there is no stream ", Quote(id));
  }
  return found->second;
}

// Never dropped under the conversation's lock.
struct Conversation::OpenCall {
  OpenCall(std::shared_ptr<Conversation> conversation, decltype(open_)::iterator own)
      : in(std::move(conversation)), place(own) {}
  OpenCall(const OpenCall&) = delete;
  OpenCall& operator=(const OpenCall&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out.
  ~OpenCall() {
    std::unique_lock lock(in->mutex_);
    in->open_.erase(place);
    in->Proceed(lock);
  }

  uint64_t tag() const { return place->first; }

  const std::shared_ptr<Conversation> in;
  const decltype(open_)::iterator place;
};

void Conversation::Receive(std::shared_ptr<const v1::MultiplyStreamRequest> request, Pieces data) {
  const auto self = shared_from_this();
  std::unique_lock lock(mutex_);
  if (finished_) return;
  ++busy_;
  const std::shared_ptr<Courier> courier = courier_;
  lock.unlock();
  if (request->has_piece_done()) {
    const v1::PieceDone& done = request->piece_done();
    if (courier && done.no_ring()) {
      courier->SendWithoutRing(done.number());
    } else if (courier) {
      courier->Receive(done.number(), done.dropped(), data);
    }
  } else if (request->call_case() == v1::MultiplyStreamRequest::kCancel) {
    CancelTag(request->tag());
  } else {
    Begin(std::move(request));
  }
  lock.lock();
  --busy_;
  reading_ = Reading::kPaused;
  Proceed(lock);
}

void Conversation::Begin(std::shared_ptr<const v1::MultiplyStreamRequest> request) {
  std::unique_lock lock(mutex_);
  const auto call = std::make_shared<OpenCall>(shared_from_this(),
                                               open_.emplace(request->tag(), std::stop_source()));
  if (cancelled_) call->place->second.request_stop();
  carrier_.SetWorking(true);
  lock.unlock();
  try {
    wire::RefuseUnknownFields(*request);
    Serve(std::move(request), call);
  } catch (const std::exception&) {
    const Error error = CurrentError();
    frontend_.metrics().CountRefusal(error.code());
    Send({.tag = call->tag(), .answer = Answer::Of(error), .call = call});
  }
}

void Conversation::Serve(std::shared_ptr<const v1::MultiplyStreamRequest> request,
                         const std::shared_ptr<OpenCall>& call) {
  const auto answer = [call](Answer given) {
    call->in->Send({.tag = call->tag(), .answer = std::move(given), .call = call});
  };
  const bool opens = request->has_open_session() || request->has_join();
  if (opens && !session_.empty()) Refuse("the stream has a session already");
  if (joined_) Refuse("a stream that has joined another carries only pieces");
  if (request->has_open_session()) {
    answer(OpenSession(request->open_session()));
  } else if (request->has_join()) {
    Join(request->join());
    answer({});
  } else if (request->has_region()) {
    ServeRegion(request->region(), call);
  } else {
    auto loan = std::make_shared<Loan>(OwnCourier(), frontend_.stager(), frontend_.metrics(),
                                       call->tag(), call);
    Dispatch(frontend_, {peer_, std::move(request), call->place->second.get_token(),
                         std::move(loan), answer, session_});
  }
}

Answer Conversation::OpenSession(const v1::OpenSessionRequest& request) {
  session_ = frontend_.Attach({peer_.caller, request.session_id()},
                              wire::DurationFromProto(request.linger_ns(), "linger_ns"));
  carrier_.SetSession(session_);
  stream_id_ = switchboard_.Add({{peer_.caller, session_}, OwnCourier()});
  v1::OpenSessionResponse greeting;
  greeting.set_session_id(session_);
  greeting.set_backend(frontend_.backend_name());
  greeting.set_stopping(frontend_.lifecycle().stopping());
  greeting.set_stream_id(stream_id_);
  return {[greeting](v1::MultiplyStreamResponse& response) {
    *response.mutable_open_session() = greeting;
  }};
}

void Conversation::Join(const std::string& id) {
  const Switchboard::Entry other = switchboard_.Find(peer_.caller, id);
  carrier_.SetSession(other.owner.session);
  const std::lock_guard lock(mutex_);
  if (courier_) Refuse("join must be the first call on its stream");
  if (cancelled_ || !other.courier->Add(shared_from_this())) Refuse("the stream takes no others");
  courier_ = other.courier;
  joined_ = true;
}

void Conversation::ServeRegion(const v1::RegionRequest& request,
                               const std::shared_ptr<OpenCall>& call) {
  if (!carrier_.passes_files() || session_.empty()) {
    Refuse("regions are for a session that is open on the .shm socket");
  }
  const Owner owner{peer_.caller, session_};
  Regions& regions = frontend_.regions();
  const auto own = [&](const std::string& id) {
    if (!regions_.contains(id))
      Fail(ErrorCode::kNotFound, "the connection has no region ", Quote(id));
    return id;
  };
  const auto succeed = [call] { call->in->Send({.tag = call->tag(), .call = call}); };
  if (request.has_pin()) {
    regions.Pin(owner, own(request.pin()), succeed);
  } else if (request.has_release()) {
    regions.Release(owner, own(request.release()));
    regions_.erase(request.release());
    succeed();
  } else {
    try {
      if (regions_.size() == kMostRegions) {
        Fail(ErrorCode::kOverloaded, "the connection has ", kMostRegions,
             " regions, which is its limit");
      }
      auto [id, file] = regions.Create(owner, request.create());
      regions_.insert(id);
      Send({.tag = call->tag(),
            .answer = {[id = id](v1::MultiplyStreamResponse& response) {
              response.set_region_id(id);
            }},
            .file = std::move(file),
            .call = call});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalidArgument) frontend_.CountSharingRefusal();
      throw;
    }
  }
}

std::shared_ptr<Courier> Conversation::OwnCourier() {
  const std::lock_guard lock(mutex_);
  if (courier_) return courier_;
  courier_ = frontend_.NewCourier(shared_from_this(), carrier_.passes_files());
  if (cancelled_) courier_->Close();
  return courier_;
}

void Conversation::StopPieces() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Courier> courier = courier_;
  const bool joined = joined_;
  lock.unlock();
  if (courier) joined ? courier->Remove(*this) : courier->Close();
}

void Conversation::CancelTag(uint64_t tag) {
  std::vector<std::stop_source> calls;
  std::unique_lock lock(mutex_);
  for (auto [next, end] = open_.equal_range(tag); next != end; ++next)
    calls.push_back(next->second);
  lock.unlock();
  StopAll(std::move(calls));
}

void Conversation::Cancel() {
  const auto self = shared_from_this();
  std::vector<std::stop_source> calls;
  std::unique_lock lock(mutex_);
  cancelled_ = true;
  for (const auto& [tag, call] : open_) calls.push_back(call);
  lock.unlock();
  StopAll(std::move(calls));
  StopPieces();
}

void Conversation::EndInput(const std::optional<Error>& failure) {
  const auto self = shared_from_this();
  failure ? Cancel() : StopPieces();
  std::unique_lock lock(mutex_);
  failure_ = failure;
  reading_ = Reading::kOver;
  Proceed(lock);
}

void Conversation::Part() {
  const auto self = shared_from_this();
  std::unique_lock lock(mutex_);
  parting_ = true;
  Proceed(lock);
}

void Conversation::SendPiece(Parcel parcel) {
  const auto fill = [piece = parcel.piece](v1::MultiplyStreamResponse& response) {
    *response.mutable_piece() = wire::ToProto(piece);
  };
  const uint64_t tag = parcel.tag;
  Send({tag, {fill}, std::move(parcel)});
}

void Conversation::SendRing(std::shared_ptr<const Descriptor> file, int64_t bytes) {
  Send({.answer = {[bytes](v1::MultiplyStreamResponse& response) {
          response.set_ring_bytes(bytes);
        }},
        .file = std::move(file)});
}

void Conversation::Send(Outgoing outgoing) {
  const auto self = shared_from_this();
  std::unique_lock lock(mutex_);
  if (finished_) return;
  outbox_.push_back(std::move(outgoing));
  Proceed(lock);
}

void Conversation::Written(bool sent) {
  const auto self = shared_from_this();
  std::unique_lock lock(mutex_);
  Conclude(lock, sent);
  Proceed(lock);
}

// Starts what can be started. The carrier may be gone when this returns.
void Conversation::Proceed(std::unique_lock<std::mutex>& lock) {
  if (finished_) return;
  ReadNext(lock);
  while (!being_written_ && !outbox_.empty()) WriteNext(lock);
  ReadNext(lock);
  if (finished_ || !open_.empty()) return;
  carrier_.SetWorking(false);
  if ((reading_ != Reading::kOver && !parting_) || busy_ > 0 || being_written_) return;
  finished_ = true;
  lock.unlock();
  Finish();
}

// Not from a client that leaves too much unread. Pieces count too, since it could answer them
// blindly.
void Conversation::ReadNext(std::unique_lock<std::mutex>& lock) {
  if (reading_ != Reading::kPaused || parting_ ||
      std::max(open_.size(), outbox_.size()) >= wire::kMaxCallsPerStream)
    return;
  reading_ = Reading::kOn;
  ++busy_;
  lock.unlock();
  carrier_.Read();
  lock.lock();
  --busy_;
}

void Conversation::WriteNext(std::unique_lock<std::mutex>& lock) {
  Outgoing& next = being_written_.emplace(std::move(outbox_.front()));
  outbox_.pop_front();
  std::optional<bool> sent = false;
  ++busy_;
  if (!broken_) {
    lock.unlock();
    Message message{{}, std::move(next.data), std::move(next.file)};
    message.head.set_tag(next.tag);
    std::exchange(next.answer.fill,
                  nullptr)(message.head);  // Its memory is back before the client hears.
    sent = carrier_.Write(std::move(message));
    lock.lock();
  }
  if (sent) Conclude(lock, *sent);
  --busy_;
}

void Conversation::Conclude(std::unique_lock<std::mutex>& lock, bool sent) {
  broken_ = broken_ || !sent;
  Outgoing done = std::move(being_written_.value());
  ++busy_;
  lock.unlock();
  for (const std::string& id : done.answer.new_ids) {
    if (!sent) frontend_.Delete(peer_.caller, id);
  }
  done = {};  // While no other is written, or this would nest once for each that waits.
  lock.lock();
  --busy_;
  being_written_.reset();
}

void Conversation::Finish() {
  switchboard_.Remove(stream_id_);
  StopPieces();
  const Owner owner{peer_.caller, session_};
  for (const std::string& id : regions_) frontend_.regions().Release(owner, id);
  if (!session_.empty()) {
    // A client that is stopped cannot come back sooner, and has not gone.
    frontend_.Detach(owner, carrier_.evicted() ? frontend_.result_ttl() : Duration());
  }
  carrier_.Finish(failure_);
}

}  // namespace gemm
