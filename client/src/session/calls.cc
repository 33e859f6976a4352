#include "client/src/session/calls.h"

#include <condition_variable>
#include <utility>

#include "client/src/transport/grpc/grpc_carrier.h"
#include "client/src/transport/local/local_carrier.h"
#include "common/os/spin.h"

namespace gemm {
namespace {

constexpr std::chrono::seconds kLongSilence(9);

// A cancelled job still has a few steps in flight.
constexpr std::chrono::seconds kTimeToStop(1);

struct Waiter {
  // False at the deadline, or at an interruption if that `counts`.
  bool Await(const Deadline& deadline, bool interruption_counts) {
    while (!ready) {
      if (HasPassed(deadline) || (interruption_counts && IsInterrupted())) return false;
      std::unique_lock lock(mutex);
      came.wait_until(lock, NextLook(deadline), [this] { return ready.load(); });
    }
    return true;
  }

  std::mutex mutex;  // Held to set `ready` and `abandoned`.
  std::condition_variable came;
  std::atomic<bool> ready = false;
  bool abandoned = false;
  Calls::Reply reply;
};

}  // namespace

bool Calls::Connect(bool may_be_local) {
  if (may_be_local) carrier_ = OpenLocalCarrier(options_, *this);
  if (carrier_) return true;
  carrier_ = OpenGrpcCarrier(options_, *this);
  return false;
}

void Calls::Disconnect(bool at_once) {
  OnLost(options_.Loss(true, "the client closed the connection"));
  const std::unique_ptr<Carrier> closing = [this] {
    const std::lock_guard lock(sending_);
    return std::move(carrier_);
  }();
  if (at_once) closing->Break();
}

uint64_t Calls::Start(Request request, std::function<void(Reply)> done,
                      std::shared_ptr<Lending> lending) {
  std::unique_lock lock(mutex_);
  if (const std::optional<Error> loss = loss_) {
    lock.unlock();
    done({.error = loss});
    return 0;
  }
  const uint64_t tag = ++last_tag_;
  lendings_ += lending ? 1 : 0;
  open_.emplace(tag, Open{std::move(done), std::move(lending)});
  lock.unlock();
  request.set_tag(tag);
  const std::shared_lock sending(sending_);
  if (carrier_) carrier_->Send(std::move(request));
  return tag;
}

Calls::Reply Calls::Call(Request request, const Options& options) {
  const auto waiter = std::make_shared<Waiter>();
  // A job with a request id has no such tie, and may be an earlier one.
  const bool ours = request.submit_job().ends_with_session();
  const auto done = [this, waiter, ours](Reply reply) {
    std::unique_lock lock(waiter->mutex);
    waiter->reply = std::move(reply);
    waiter->ready = true;
    const bool abandoned = waiter->abandoned;
    lock.unlock();
    waiter->came.notify_one();
    if (abandoned) FreeWhatItMade(waiter->reply.message, ours);
  };
  Lending* const lending = options.lending.get();
  const std::unique_ptr<Lending, decltype([](Lending* lent) { lent->End(); })> ends(lending);
  const uint64_t tag = Start(std::move(request), done, options.lending);
  if (lending != nullptr) carrier_->Expect(lending->bytes());
  LookOut([&] { return waiter->ready.load(); });
  if (!waiter->Await(options.deadline, true)) {
    const bool interrupted = IsInterrupted();
    std::unique_lock lock(waiter->mutex);
    const bool came = waiter->ready;
    waiter->abandoned = interrupted || !came;
    lock.unlock();
    if (interrupted && came) FreeWhatItMade(waiter->reply.message, ours);
  }
  if (waiter->abandoned) {
    Abandon(tag);
    if (options.if_unanswered) waiter->Await(DeadlineAfter(kTimeToStop), false);
  }
  if (options.if_unanswered && !(waiter->ready && waiter->reply.answered)) options.if_unanswered();
  if (!waiter->abandoned) {
    if (waiter->reply.error) throw Error(waiter->reply.error->code(), waiter->reply.error->what());
    return std::move(waiter->reply);
  }
  CheckInterruption();
  if (HasPassed(last_heard_.load() + kLongSilence)) {
    OnLost(options_.Loss(true, "it does not answer"));
    carrier_->Break();
  }
  Fail(ErrorCode::kDeadlineExceeded, "the deadline passed while waiting for gemmd at ",
       Quote(options_.address.Describe()));
}

// It stays open for its answer, unless that has come and only pieces are missing.
void Calls::Abandon(uint64_t tag) {
  std::unique_lock lock(mutex_);
  if (const auto found = open_.find(tag); found != open_.end()) {
    lendings_ -= std::exchange(found->second.lending, nullptr) ? 1 : 0;
    if (found->second.answered) open_.erase(found);
  }
  lock.unlock();
  Request cancel;
  cancel.set_tag(tag);
  cancel.set_cancel(true);
  carrier_->Send(std::move(cancel));
}

// Nobody else knows of these.
void Calls::FreeWhatItMade(const v1::MultiplyStreamResponse& answer, bool job_is_ours_alone) {
  Request request;
  if (answer.has_submit_job() && job_is_ours_alone) {
    request.mutable_cancel_job()->set_job_id(answer.submit_job().job().id());
  }
  if (answer.has_region_id()) request.mutable_region()->set_release(answer.region_id());
  const auto free = [&](const std::string& id) {
    if (!id.empty()) request.mutable_delete_matrix()->add_matrix_ids(id);
  };
  std::ranges::for_each(answer.create_matrix().matrix_ids(), free);
  free(answer.multiply().matrix_id());
  for (const auto& result : answer.compute().results()) free(result.matrix_id());
  free(answer.get_matrix().matrix_id());
  free(answer.hold_job().hold_id());
  if (request.call_case() != Request::CALL_NOT_SET) Start(std::move(request), [](const Reply&) {});
}

void Calls::OnAnswer(v1::MultiplyStreamResponse answer, Descriptor file) {
  last_heard_ = std::chrono::steady_clock::now();
  const uint64_t tag = answer.tag();
  std::unique_lock lock(mutex_);
  const auto found = open_.find(tag);
  if (found == open_.end()) {
    // No answer of this daemon's can be trusted to reach its own call.
    if (!loss_) throw options_.Loss(true, "it answered a call that was not made");
    return;
  }
  found->second.answered = true;
  const std::shared_ptr<Lending> lending = found->second.lending;
  lock.unlock();
  Reply reply{std::move(answer), std::make_shared<Descriptor>(std::move(file)), std::nullopt, true};
  if (reply.message.has_failure()) reply.error = wire::FromProto(reply.message.failure());
  if (const int64_t pieces = reply.message.pieces(); lending && pieces > 0) {
    lending->WhenConfirmed(pieces,
                           [self = shared_from_this(), tag, reply] { self->Complete(tag, reply); });
  } else {
    Complete(tag, std::move(reply));
  }
}

void Calls::Complete(uint64_t tag, Reply reply) {
  std::unique_lock lock(mutex_);
  const auto call = open_.extract(tag);
  if (!call) return;
  lendings_ -= call.mapped().lending ? 1 : 0;
  lock.unlock();
  call.mapped().done(std::move(reply));
}

std::shared_ptr<Lending> Calls::LendingOf(uint64_t tag) {
  last_heard_ = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  const auto found = open_.find(tag);
  return found != open_.end() ? found->second.lending : nullptr;
}

void Calls::OnLost(const Error& cause) {
  std::unique_lock lock(mutex_);
  if (lost_.exchange(true)) return;
  loss_ = cause;
  lendings_ = 0;
  const auto unanswered = std::exchange(open_, {});
  lock.unlock();
  for (const auto& [tag, call] : unanswered) call.done({.error = cause});
  on_lost_();
}

}  // namespace gemm
