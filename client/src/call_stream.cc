#include "client/src/call_stream.h"

#include <atomic>
#include <future>
#include <utility>

#include "client/src/interruption.h"
#include "common/os/process_limits.h"
#include "common/os/spin.h"
#include "proto/wire/convert.h"

namespace gemm {

CallStream::CallStream(Channel& channel) : channel_(channel) {
  channel.Prepare(context_, std::nullopt);
  stream_ = channel.stub().PrepareAsyncMultiplyStream(&context_, &events_);
  stream_->StartCall(&unwritten_);
  stream_->Read(&answer_, &answer_);
  try {
    thread_ = StartThread([this] { Run(); });
  } catch (const std::exception&) {
    context_.TryCancel();
    Run();  // gRPC must be done with the call before its members go.
    throw;
  }
}

CallStream::~CallStream() {
  context_.TryCancel();
  thread_.join();
}

void CallStream::Start(v1::MultiplyStreamRequest request, std::function<void(Outcome)> done) {
  const std::lock_guard lock(mutex_);
  if (end_) throw Error(*end_);
  request.set_tag(++last_tag_);
  unanswered_.emplace(last_tag_, std::move(done));
  if (writing_ || !writable_) {
    unwritten_.push_back(std::move(request));
  } else {
    writing_ = true;
    stream_->Write(request, &unwritten_);  // gRPC has copied it when this returns.
  }
}

v1::MultiplyStreamResponse CallStream::Call(v1::MultiplyStreamRequest request,
                                            const Deadline& deadline) {
  struct Waiting {
    std::promise<Outcome> promise;
    std::atomic<bool> over = false;
  };
  const auto waiting = std::make_shared<Waiting>();
  std::future<Outcome> future = waiting->promise.get_future();
  Start(std::move(request), [waiting](Outcome outcome) {
    waiting->promise.set_value(std::move(outcome));
    waiting->over = true;
  });
  LookOut([&] { return waiting->over.load(); });
  if (!AwaitFuture(future, deadline)) {
    channel_.MarkLost();
    throw channel_.Silence();
  }
  Outcome outcome = future.get();
  if (const auto* error = std::get_if<Error>(&outcome)) throw Error(*error);
  return std::get<v1::MultiplyStreamResponse>(std::move(outcome));
}

void CallStream::Run() {
  void* event = nullptr;
  bool ok = false;
  while (events_.Next(&event, &ok) && (ok || event != &answer_)) {
    if (event == &answer_) {
      Deliver();
    } else {
      WriteNext(ok);
    }
  }
  if (StopWriting()) events_.Next(&event, &ok);

  const Error error = Finish();
  channel_.MarkLost();
  std::unique_lock lock(mutex_);
  end_ = error;
  unwritten_.clear();
  const auto unanswered = std::exchange(unanswered_, {});
  lock.unlock();
  for (const auto& [tag, done] : unanswered) done(error);
}

void CallStream::Deliver() {
  v1::MultiplyStreamResponse answer = std::exchange(answer_, {});
  stream_->Read(&answer_, &answer_);
  std::unique_lock lock(mutex_);
  const auto call = unanswered_.extract(answer.tag());
  lock.unlock();
  if (!call) {
    context_.TryCancel();  // No answer of this daemon's can be trusted to reach its own call.
  } else if (answer.has_failure()) {
    call.mapped()(wire::FromProto(answer.failure()));
  } else {
    call.mapped()(std::move(answer));
  }
}

void CallStream::WriteNext(bool last_was_written) {
  const std::lock_guard lock(mutex_);
  writable_ = last_was_written;
  writing_ = writable_ && !unwritten_.empty();
  if (!writing_) return;
  stream_->Write(unwritten_.front(), &unwritten_);
  unwritten_.pop_front();
}

// Returns whether the event of a write is still to come.
bool CallStream::StopWriting() {
  const std::lock_guard lock(mutex_);
  writable_ = false;
  return writing_;
}

Error CallStream::Finish() {
  grpc::Status status;
  stream_->Finish(&status, &status);
  void* event = nullptr;
  bool ok = false;
  events_.Next(&event, &ok);
  events_.Shutdown();
  while (events_.Next(&event, &ok)) {
  }
  if (status.ok()) status = {grpc::UNAVAILABLE, "it closed the stream"};
  return channel_.ErrorOf(status, context_);
}

}  // namespace gemm
