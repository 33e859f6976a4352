#include "client/src/transport/grpc/stream.h"

#include "common/os/process_limits.h"
#include "common/os/spin.h"
#include "proto/wire/chunk.h"

namespace gemm {

Stream::Stream(const CarrierOptions& options, Receiver& receiver, const std::string& joins)
    : options_(options),
      receiver_(receiver),
      is_stripe_(!joins.empty()),
      channel_(options),
      context_(std::in_place) {
  if (const std::string& token = options.credentials.token; !token.empty()) {
    context_->AddMetadata(wire::kTokenHeader, Cat(wire::kTokenScheme, token));
  }
  stream_ = grpc::GenericStub(channel_->get())
                .PrepareCall(&*context_, "/gemm.v1.Gemm/MultiplyStream", &events_);
  stream_->StartCall(&unwritten_);
  stream_->Read(&incoming_, &incoming_);
  if (is_stripe_) {
    v1::MultiplyStreamRequest request;
    request.set_join(joins);
    Send(request);
  }
  try {
    thread_ = StartThread([this] { Run(); });
  } catch (const std::exception&) {
    Cancel();
    Run();  // gRPC must be done with the call before its members go.
    throw;
  }
}

Stream::~Stream() {
  Close();
  std::unique_lock lock(mutex_);
  ended_.wait_until(lock, *closed_by_, [this] { return replaceable_at_.has_value(); });
  lock.unlock();
  Cancel();
  thread_.join();
}

void Stream::Send(const v1::MultiplyStreamRequest& request) {
  const grpc::Slice bytes =
      wire::CopiedSlice(static_cast<int64_t>(request.ByteSizeLong()), [&](std::span<std::byte> to) {
        request.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(to.data()));
      });
  Write({&bytes, 1});
}

void Stream::Write(const grpc::ByteBuffer& message) {
  const std::lock_guard lock(mutex_);
  if (!writable_ || closed_by_) return;
  unwritten_.push_back(message);
  WriteNextLocked();
}

void Stream::Close() {
  const std::lock_guard lock(mutex_);
  if (!closed_by_) closed_by_ = DeadlineAfter(std::chrono::milliseconds(500));
  WriteNextLocked();
}

void Stream::Cancel() {
  const std::lock_guard lock(mutex_);
  if (context_) context_->TryCancel();
}

void Stream::WriteNextLocked() {
  if (writing_ || !writable_ || (unwritten_.empty() && !closed_by_)) return;
  writing_ = true;
  if (unwritten_.empty()) {
    writable_ = false;
    stream_->WritesDone(&unwritten_);
  } else {
    stream_->Write(unwritten_.front(), &unwritten_);
    unwritten_.pop_front();
  }
}

std::string Stream::id() const {
  const std::lock_guard lock(mutex_);
  return id_;
}

bool Stream::may_be_replaced() const {
  const std::lock_guard lock(mutex_);
  return HasPassed(replaceable_at_);
}

void Stream::Run() {
  void* event = nullptr;
  bool ok = false;
  while (AwaitEvent(event, ok) && (ok || event != &incoming_)) {
    if (event == &incoming_) {
      Take();
      continue;
    }
    const std::lock_guard lock(mutex_);
    writing_ = false;
    writable_ = writable_ && ok;
    WriteNextLocked();
  }
  const Error error = Finish();
  if (!is_stripe_) receiver_.OnLost(error);
  const std::lock_guard lock(mutex_);
  unwritten_.clear();
  stream_.reset();  // The connection goes with the last of these.
  context_.reset();
  channel_.reset();
  replaceable_at_ = DeadlineAfter(pause_);
  ended_.notify_all();
}

bool Stream::AwaitEvent(void*& event, bool& ok) {
  auto status = grpc::CompletionQueue::TIMEOUT;
  const auto came_within = [&](Duration time) {
    status = events_.AsyncNext(&event, &ok, std::chrono::system_clock::now() + time);
    return status != grpc::CompletionQueue::TIMEOUT;
  };
  if (is_stripe_ || receiver_.is_lending() || !LookOut([&] { return came_within({}); })) {
    while (!came_within(options_.stripe_idle_time)) {
      if (is_stripe_ && !receiver_.is_lending()) Close();
    }
  }
  return status == grpc::CompletionQueue::GOT_EVENT;
}

void Stream::Take() {
  grpc::ByteBuffer bytes;
  bytes.Swap(&incoming_);
  stream_->Read(&incoming_, &incoming_);
  heard_ = true;
  try {
    v1::MultiplyStreamResponse message;
    const wire::Chunk chunk(bytes, v1::MultiplyStreamResponse::kDataFieldNumber, message);
    if (message.has_piece()) {
      TakePiece(message.tag(), wire::FromProto(message.piece()), chunk.pieces());
    } else if (is_stripe_) {
      pause_ = std::chrono::seconds(message.has_failure() ? 60 : 0);
      if (message.has_failure()) Close();
    } else {
      if (message.has_open_session()) {
        const std::lock_guard lock(mutex_);
        id_ = message.open_session().stream_id();
      }
      receiver_.OnAnswer(std::move(message), Descriptor());
    }
  } catch (const std::exception&) {
    receiver_.OnLost({ErrorCode::kInternal, CurrentError().what()});
    Cancel();
  }
}

void Stream::TakePiece(uint64_t tag, const wire::Piece& piece, Pieces data) {
  const std::shared_ptr<Lending> lending = receiver_.LendingOf(tag);
  bool copied = false;
  grpc::Slice bytes;
  if (lending) {
    lending->Check(piece);
    if (piece.ring_offset || SizeOf(data) != (piece.to_client ? piece.runs.bytes() : 0)) {
      Fail(ErrorCode::kInternal, "gemmd sent a piece without its data");
    }
    if (piece.to_client) {
      copied = lending->Write(piece, data);
    } else {
      bytes = wire::CopiedSlice(piece.runs.bytes(), [&](std::span<std::byte> to) {
        copied = lending->Read(piece, to.data());
      });
    }
  }
  Write(wire::MakeChunk(wire::DoneWith(piece, !copied), v1::MultiplyStreamRequest::kDataFieldNumber,
                        copied ? bytes : grpc::Slice()));
  if (copied) lending->Confirm(piece);
}

Error Stream::Finish() {
  std::unique_lock lock(mutex_);
  writable_ = false;
  const bool write_is_open = writing_;
  lock.unlock();
  void* event = nullptr;
  bool ok = false;
  if (write_is_open) events_.Next(&event, &ok);
  grpc::Status status;
  stream_->Finish(&status, &status);
  events_.Next(&event, &ok);
  events_.Shutdown();
  while (events_.Next(&event, &ok)) {
  }
  return channel_.value().ErrorOf(status, context_.value(), heard_);
}

}  // namespace gemm
