#include "client/src/link.h"

#include <google/protobuf/empty.pb.h>
#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <future>
#include <utility>

#include "client/src/call_stream.h"
#include "client/src/channel.h"
#include "client/src/interruption.h"
#include "client/src/local_connection.h"
#include "client/src/stripes.h"
#include "common/base/text.h"
#include "proto/wire/convert.h"

namespace gemm {
namespace {

using namespace std::chrono_literals;
using Stub = v1::Gemm::Stub;

// For calls that the daemon answers at once.
Deadline Soon() { return DeadlineAfter(10s); }

// For calls whose deadline the daemon keeps, and answers with more to say than a timer has.
Deadline Beyond(const Deadline& deadline) {
  return deadline ? Deadline(*deadline + 10s) : deadline;
}

template <class Request, class Response>
using Method = std::unique_ptr<grpc::ClientAsyncResponseReader<Response>> (Stub::*)(
    grpc::ClientContext*, const Request&, grpc::CompletionQueue*);

template <class Request, class Response>
Response Unary(Channel& channel, Method<Request, Response> method, const Request& request,
               const Deadline& deadline) {
  Events events(channel, deadline);
  const auto call = (channel.stub().*method)(&events.context(), request, events.queue());
  Response response;
  grpc::Status status;
  call->Finish(&response, &status, &events);
  events.Await();
  channel.Check(status, events.context());
  return response;
}

template <class Request>
Request RequestFor(const PageRequest& page) {
  Request request;
  request.set_page_size(page.size);
  request.set_page_token(page.token);
  return request;
}

v1::Product WithTimeout(const wire::ProductMessage& product, const Deadline& deadline) {
  v1::Product message = wire::ToProto(product);
  if (deadline) message.set_timeout_ns(TimeLeft(deadline)->count());
  return message;
}

Link::Answer AnswerOf(v1::MultiplyResponse& response) {
  Link::Answer answer{wire::FromProto(response.view(), "the result"), "", response.matrix_id(),
                      wire::FromProto(response.timings())};
  if (response.has_data()) answer.data = std::move(*response.mutable_data());
  return answer;
}

template <class Request>
void SetProduct(Request& request, const wire::ProductMessage& product, const std::string& session,
                const Deadline& deadline) {
  *request.mutable_product() = WithTimeout(product, deadline);
  request.set_session_id(session);
}

Link::JobOrError JobOf(const CallStream::Outcome& outcome) {
  if (const auto* error = std::get_if<Error>(&outcome)) return *error;
  try {
    return wire::FromProto(std::get<v1::MultiplyStreamResponse>(outcome).wait_job().job());
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace

Link::Link(const LinkOptions& options)
    : address_(options.address),
      token_(options.credentials.token),
      channel_(std::make_unique<Channel>(options)),
      calls_(std::make_unique<CallStream>(*channel_)),
      stripes_(std::make_unique<Stripes>(*channel_, options)) {}

Link::~Link() = default;

bool Link::alive() const { return channel_->alive(); }
const std::string& Link::session_id() const { return channel_->greeting().session_id(); }
const std::string& Link::backend() const { return channel_->greeting().backend(); }
bool Link::found_stopping() const { return channel_->greeting().stopping(); }

Link::Answer Link::Multiply(const wire::ProductMessage& product, int64_t answer_bytes,
                            const Deadline& deadline) {
  if (auto answer = MultiplyLocally(product, answer_bytes, deadline)) return std::move(*answer);
  v1::MultiplyStreamRequest request;
  SetProduct(*request.mutable_multiply(), product, session_id(), deadline);
  return AnswerOf(*calls_->Call(std::move(request), Beyond(deadline)).mutable_multiply());
}

// gRPC hands a call from thread to thread at both ends, which takes longer than a small product
// does. Nothing if the call is too large, or another is on that connection.
std::optional<Link::Answer> Link::MultiplyLocally(const wire::ProductMessage& product,
                                                  int64_t answer_bytes, const Deadline& deadline) {
  constexpr int64_t kAllButData = 8 * kKiB;
  const std::unique_lock lock(local_mutex_, std::try_to_lock);
  if (!lock) return std::nullopt;
  if (!local_) local_ = LocalConnection::Open(address_, session_id(), token_);
  LocalConnection* local = local_->get();
  if (local == nullptr || !local->alive() ||
      std::max(wire::InlineBytes(product), answer_bytes) + kAllButData > local->most_bytes()) {
    return std::nullopt;
  }
  v1::LocalRequest request;
  *request.mutable_multiply() = WithTimeout(product, deadline);
  v1::LocalResponse response;
  const auto worth_waiting = [this] { return alive() && !Interruption::Happened(); };
  if (!local->Ask(request, response, Beyond(deadline), worth_waiting)) {
    channel_->MarkLost();
    if (TimeLeft(Beyond(deadline)) == 0s) throw channel_->Silence();
    throw channel_->Loss("the connection ended");
  }
  if (response.has_failure()) throw wire::FromProto(response.failure());
  return AnswerOf(*response.mutable_multiply());
}

JobStatus Link::SubmitJob(const wire::ProductMessage& product, const wire::Submission& submission,
                          const Deadline& deadline) {
  v1::MultiplyStreamRequest request;
  v1::SubmitJobRequest& submit = *request.mutable_submit_job();
  SetProduct(submit, product, session_id(), deadline);
  submit.set_request_id(submission.request_id);
  submit.set_retry_id(submission.retry_id);
  submit.set_ends_with_session(submission.ends_with_session);
  return wire::FromProto(calls_->Call(std::move(request), Beyond(deadline)).submit_job().job());
}

Link::Waited Link::WaitJob(const std::string& id, const Deadline& until, bool with_result) {
  v1::MultiplyStreamRequest request;
  v1::WaitJobRequest& wait = *request.mutable_wait_job();
  wait.set_job_id(id);
  wait.set_session_id(session_id());
  wait.set_with_result(with_result);
  if (until) wait.set_timeout_ns(TimeLeft(until)->count());
  const Deadline deadline = Beyond(DeadlineAfter(TimeLeft(until)));  // `until` may be long past.
  v1::MultiplyStreamResponse tagged = calls_->Call(std::move(request), deadline);
  v1::WaitJobResponse& response = *tagged.mutable_wait_job();
  Waited waited{wire::FromProto(response.job()), std::nullopt};
  if (response.has_data()) waited.data = std::move(*response.mutable_data());
  return waited;
}

void Link::WatchJob(const std::string& id, std::function<void(JobOrError)> ended) {
  v1::MultiplyStreamRequest request;
  request.mutable_wait_job()->set_job_id(id);
  request.mutable_wait_job()->set_session_id(session_id());
  calls_->Start(std::move(request), [ended = std::move(ended)](const CallStream::Outcome& outcome) {
    ended(JobOf(outcome));
  });
}

JobStatus Link::GetJob(const std::string& id) {
  v1::GetJobRequest request;
  request.set_job_id(id);
  return wire::FromProto(Unary(*channel_, &Stub::AsyncGetJob, request, Soon()).job());
}

wire::HeldJob Link::HoldJob(const std::string& id) {
  v1::HoldJobRequest request;
  request.set_job_id(id);
  request.set_session_id(session_id());
  const v1::HoldJobResponse held = Unary(*channel_, &Stub::AsyncHoldJob, request, Soon());
  return {wire::FromProto(held.job()), held.hold_id()};
}

JobStatus Link::CancelJob(const std::string& id) {
  v1::CancelJobRequest request;
  request.set_job_id(id);
  return wire::FromProto(Unary(*channel_, &Stub::AsyncCancelJob, request, std::nullopt).job());
}

Page<JobStatus> Link::ListJobs(const PageRequest& page) {
  const v1::ListJobsResponse response =
      Unary(*channel_, &Stub::AsyncListJobs, RequestFor<v1::ListJobsRequest>(page), Soon());
  Page<JobStatus> found{.next_token = response.next_page_token()};
  for (const v1::Job& job : response.jobs()) found.items.push_back(wire::FromProto(job));
  return found;
}

std::vector<std::string> Link::Create(std::span<const wire::NewMatrix> matrices,
                                      std::span<const std::string> used_with,
                                      const Deadline& deadline) {
  v1::CreateMatrixRequest request;
  request.set_session_id(session_id());
  for (const wire::NewMatrix& matrix : matrices) *request.add_matrices() = wire::ToProto(matrix);
  request.mutable_used_with()->Assign(used_with.begin(), used_with.end());
  // Giving up on this call just as it is answered would leave matrices that nobody deletes.
  const v1::CreateMatrixResponse response =
      Unary(*channel_, &Stub::AsyncCreateMatrix, request, Beyond(deadline));
  if (response.matrix_ids_size() != request.matrices_size()) {
    Fail(ErrorCode::kInternal, "gemmd made ", response.matrix_ids_size(), " matrices, not ",
         matrices.size());
  }
  return {response.matrix_ids().begin(), response.matrix_ids().end()};
}

void Link::Write(std::span<const Outgoing> parts, const Deadline& deadline, const OnChunk& sent) {
  stripes_->Write(parts, deadline, sent);
}

void Link::Read(const std::string& id, const ViewSpec& view, std::span<std::byte> out,
                std::vector<ByteRange>& missing, const OnChunk& received) {
  stripes_->Read(id, view, out, missing, received);
}

void Link::ReadInto(const std::string& id, const ViewSpec& view, const RegionRange& region) {
  v1::ReadMatrixRequest request;
  request.set_matrix_id(id);
  *request.mutable_view() = wire::ToProto(view);
  *request.mutable_region() = wire::ToProto(region);
  request.set_session_id(session_id());
  Events events(*channel_, std::nullopt);
  const auto stream =
      channel_->stub().AsyncReadMatrix(&events.context(), request, events.queue(), &events);
  for (v1::ReadMatrixResponse none; events.Await();) stream->Read(&none, &events);
  grpc::Status status;
  stream->Finish(&status, &events);
  events.Await();
  channel_->Check(status, events.context());
}

wire::FoundMatrix Link::GetMatrix(const std::string& id) {
  v1::GetMatrixRequest request;
  request.set_matrix_id(id);
  return wire::FromProto(Unary(*channel_, &Stub::AsyncGetMatrix, request, Soon()));
}

wire::FoundMatrix Link::HoldMatrix(const std::string& id) {
  v1::GetMatrixRequest request;
  request.set_matrix_id(id);
  request.set_session_id(session_id());
  return wire::FromProto(Unary(*channel_, &Stub::AsyncGetMatrix, request, Soon()));
}

Page<MatrixInfo> Link::ListMatrices(const PageRequest& page) {
  const v1::ListMatricesResponse response =
      Unary(*channel_, &Stub::AsyncListMatrices, RequestFor<v1::ListMatricesRequest>(page), Soon());
  Page<MatrixInfo> found{.next_token = response.next_page_token()};
  for (const v1::MatrixInfo& one : response.matrices()) found.items.push_back(wire::FromProto(one));
  return found;
}

int Link::Delete(std::span<const std::string> ids) {
  v1::MultiplyStreamRequest request;
  request.mutable_delete_matrix()->mutable_matrix_ids()->Assign(ids.begin(), ids.end());
  return calls_->Call(std::move(request), Soon()).delete_matrix().deleted();
}

std::future<bool> Link::StartDelete(const std::string& id) {
  v1::MultiplyStreamRequest request;
  request.mutable_delete_matrix()->add_matrix_ids(id);
  const auto existed = std::make_shared<std::promise<bool>>();
  std::future<bool> future = existed->get_future();
  calls_->Start(std::move(request), [existed](const CallStream::Outcome& outcome) {
    if (const auto* answer = std::get_if<v1::MultiplyStreamResponse>(&outcome)) {
      existed->set_value(answer->delete_matrix().deleted() > 0);
    } else {
      existed->set_exception(std::make_exception_ptr(std::get<Error>(outcome)));
    }
  });
  return future;
}

ServerInfo Link::Info() {
  ServerInfo info = wire::FromProto(
      Unary(*channel_, &Stub::AsyncGetServerInfo, v1::GetServerInfoRequest(), Soon()));
  info.address = address_.Direct().ToString();
  return info;
}

bool Link::IsServing() {
  // On the wire these are grpc.health.v1's request for the whole server, and its response.
  const google::protobuf::Empty request;
  google::protobuf::Int32Value response;
  constexpr int kServing = 1;
  grpc::ClientContext context;
  channel_->Prepare(context, Soon());
  auto status = std::make_shared<std::promise<grpc::Status>>();
  grpc::TemplatedGenericStub<google::protobuf::Empty, google::protobuf::Int32Value>(channel_->raw())
      .UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request, &response,
                 [status](const grpc::Status& done) { status->set_value(done); });
  channel_->Check(status->get_future().get(), context);
  return response.value() == kServing;
}

}  // namespace gemm
