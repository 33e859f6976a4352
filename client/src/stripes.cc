#include "client/src/stripes.h"

#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <future>
#include <optional>
#include <utility>

#include "client/src/channel.h"
#include "client/src/interruption.h"
#include "common/base/text.h"
#include "proto/wire/chunk.h"
#include "proto/wire/convert.h"

namespace gemm {
namespace {

// With less to carry, a connection does not repay its thread.
constexpr int64_t kLeastStripeBytes = 2 * kMiB;
// Connections take turns at an upload in parts this large.
constexpr int64_t kTurnBytes = 4 * wire::kChunkBytes;

// A streaming call whose messages are plain bytes. Each step blocks.
class RawCall {
 public:
  RawCall(Channel& channel, const std::string& method, const Deadline& deadline)
      : channel_(channel), events_(channel, deadline) {
    stream_ =
        grpc::GenericStub(channel.raw())
            .PrepareCall(&events_.context(), Cat("/", v1::Gemm::service_full_name(), "/", method),
                         events_.queue());
    stream_->StartCall(this);
    open_ = events_.Await();
  }

  // If it returns false, Finish says why.
  bool Write(const grpc::ByteBuffer& message) {
    if (open_) stream_->Write(message, this);
    open_ = open_ && events_.Await();
    return open_;
  }

  // Writes no more, and gives `take` each message of the answer. Throws if the call has failed.
  template <class Take>
  void Finish(Take take) {
    if (open_) {
      stream_->WritesDone(this);
      events_.Await();
    }
    for (grpc::ByteBuffer message; (stream_->Read(&message, this), events_.Await());
         message.Clear()) {
      take(message);
    }
    grpc::Status status;
    stream_->Finish(&status, this);
    events_.Await();
    channel_.Check(status, events_.context());
  }

 private:
  Channel& channel_;
  Events events_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  bool open_ = false;
};

void Divide(const ByteRange& range, int64_t most, std::vector<ByteRange>& parts) {
  for (int64_t offset = range.offset; offset < range.end(); offset += most) {
    parts.push_back({offset, std::min(most, range.end() - offset)});
  }
}

bool Send(RawCall& call, const Link::Outgoing& part, const Link::OnChunk& sent) {
  v1::WriteMatrixRequest head;
  head.set_matrix_id(part.matrix_id);
  std::vector<ByteRange> chunks;
  Divide(part.range, wire::kChunkBytes, chunks);
  return std::ranges::all_of(chunks, [&](const ByteRange& chunk) {
    head.set_byte_offset(chunk.offset);
    const bool written = call.Write(
        wire::MakeChunk(head, v1::WriteMatrixRequest::kDataFieldNumber, part.bytes, chunk));
    if (written) sent(chunk.count);
    return written;
  });
}

// Takes from the front of `range` what has come.
void Receive(Channel& channel, v1::ReadMatrixRequest request, std::span<std::byte> out,
             ByteRange& range, const Link::OnChunk& received) {
  request.set_byte_offset(range.offset);
  request.set_byte_count(range.count);
  RawCall call(channel, "ReadMatrix", std::nullopt);
  const grpc::Slice bytes(request.SerializeAsString());
  call.Write({&bytes, 1});
  call.Finish([&](const grpc::ByteBuffer& message) {
    v1::ReadMatrixResponse head;
    const wire::Chunk chunk(message, v1::ReadMatrixResponse::kDataFieldNumber, head);
    if (chunk.size() > range.count) Fail(ErrorCode::kInternal, "gemmd sent too many bytes");
    std::byte* to = out.data() + range.offset;
    for (const auto piece : chunk.pieces()) to = std::ranges::copy(piece, to).out;
    range = {range.offset + chunk.size(), range.count - chunk.size()};
    received(chunk.size());
  });
  if (range.count != 0) Fail(ErrorCode::kInternal, "gemmd sent ", range.count, " bytes too few");
}

}  // namespace

// What the connections of one transfer share. Its first failure stops the others' turns.
class Stripes::Progress {
 public:
  Progress(size_t parts, const Link::OnChunk& on_chunk) : parts_(parts), on_chunk_(on_chunk) {}

  std::optional<size_t> Take() {
    const std::lock_guard lock(mutex_);
    return failure_ || taken_ == parts_ ? std::nullopt : std::optional(taken_++);
  }
  Link::OnChunk counter() {
    return [this](int64_t bytes) {
      const std::lock_guard lock(mutex_);
      on_chunk_(bytes);
    };
  }

  template <class Body>
  void Guard(Body body) {
    try {
      body();
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = CurrentError();
    }
  }
  const std::optional<Error>& failure() const { return failure_; }

 private:
  const size_t parts_;
  const Link::OnChunk& on_chunk_;
  std::mutex mutex_;  // Guards the calls of on_chunk_, and all that follows.
  size_t taken_ = 0;
  std::optional<Error> failure_;
};

Stripes::Stripes(Channel& first, LinkOptions options)
    : first_(first), options_(std::move(options)), extras_(options_.connections - 1) {
  options_.session_id = first.greeting().session_id();
  options_.on_lost = [] {};
  options_.stop = {};
}

void Stripes::Write(std::span<const Link::Outgoing> parts, const Deadline& deadline,
                    const Link::OnChunk& sent) {
  std::vector<Link::Outgoing> turns;
  int64_t bytes = 0;
  for (const Link::Outgoing& part : parts) {
    std::vector<ByteRange> ranges;
    Divide(part.range, kTurnBytes, ranges);
    for (const ByteRange& range : ranges) turns.push_back({part.matrix_id, part.bytes, range});
    bytes += part.range.count;
  }
  Progress progress(turns.size(), sent);
  Run(CountFor(bytes), progress, [&](Channel& channel) {
    std::optional<size_t> turn = progress.Take();
    if (!turn) return;
    RawCall call(channel, "WriteMatrix", deadline);
    while (turn && Send(call, turns[*turn], progress.counter())) turn = progress.Take();
    call.Finish([](const grpc::ByteBuffer& /*empty*/) {});
  });
}

void Stripes::Read(const std::string& id, const ViewSpec& view, std::span<std::byte> out,
                   std::vector<ByteRange>& missing, const Link::OnChunk& received) {
  int64_t bytes = 0;
  for (const ByteRange& range : missing) bytes += range.count;
  const int64_t count = CountFor(bytes);
  for (const ByteRange& range : std::exchange(missing, {})) {
    Divide(range, RoundUp(CeilDiv(bytes, count), wire::kChunkBytes), missing);
  }
  if (missing.empty()) missing.emplace_back();  // Even an empty matrix may have failed.

  v1::ReadMatrixRequest request;
  request.set_matrix_id(id);
  *request.mutable_view() = wire::ToProto(view);
  Progress progress(missing.size(), received);
  Run(count, progress, [&](Channel& channel) {
    while (const std::optional<size_t> part = progress.Take()) {
      Receive(channel, request, out, missing[*part], progress.counter());
    }
  });
}

int64_t Stripes::CountFor(int64_t bytes) const {
  return std::clamp<int64_t>(bytes / kLeastStripeBytes, 1, options_.connections);
}

// Null if it cannot be had.
std::shared_ptr<Channel> Stripes::Connect(Extra& extra) {
  const std::lock_guard lock(extra.mutex);
  if (extra.channel && extra.channel->alive()) return extra.channel;
  extra.channel.reset();
  if (TimeLeft(extra.left_out_until) > std::chrono::nanoseconds::zero()) return nullptr;
  try {
    extra.channel = std::make_shared<Channel>(options_);
  } catch (const Error& error) {
    Interruption::Check();
    // A first connection to a daemon that is listening does sometimes fail.
    const bool fluke = error.retryable() && !extra.left_out_until;
    extra.left_out_until = DeadlineAfter(std::chrono::seconds(fluke ? 0 : 60));
  }
  return extra.channel;
}

void Stripes::StartClock() {
  const std::lock_guard lock(starting_clock_);
  if (!clock_) clock_ = std::make_unique<SteadyClock>();
}

// A transfer that has the connection when the time is up calls this again at its end.
void Stripes::CloseWhenIdle(Extra& extra) {
  const std::lock_guard lock(extra.mutex);
  extra.closing = clock_->After(options_.stripe_idle_time, [&extra] {
    const std::lock_guard later(extra.mutex);
    if (extra.channel.use_count() == 1) extra.channel.reset();
  });
}

void Stripes::Run(int64_t count, Progress& progress, const std::function<void(Channel&)>& work) {
  std::vector<std::future<void>> helpers;
  try {
    helpers.reserve(count - 1);
    for (Extra& extra : std::span(extras_).first(count - 1)) {
      StartClock();
      helpers.push_back(std::async(std::launch::async, [&, wanted = Interruption::ForHelper()] {
        const Interruption interruption(wanted);
        progress.Guard([&] {
          if (const std::shared_ptr<Channel> channel = Connect(extra)) work(*channel);
        });
        progress.Guard([&] { CloseWhenIdle(extra); });
      }));
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // No more threads can start, so the connections that have one carry all the parts.
  }
  progress.Guard([&] { work(first_); });
  for (const std::future<void>& helper : helpers) AwaitFuture(helper, std::nullopt);
  helpers.clear();  // Waits for those that have yet to see an interruption.
  if (progress.failure()) throw Error(*progress.failure());
}

}  // namespace gemm
