#include "client/src/session/link.h"

#include "client/src/session/calls.h"

namespace gemm {
namespace {

using Request = Calls::Request;

constexpr std::chrono::seconds kPromptly(10);

// For calls that the daemon answers at once.
Calls::Options Soon() { return {DeadlineAfter(kPromptly)}; }

// For calls whose deadline the daemon keeps, and answers with more to say than a timer has.
Deadline Beyond(const Deadline& deadline) {
  return deadline ? Deadline(*deadline + kPromptly) : deadline;
}

template <class Message>
void SetPage(Message& message, const PageRequest& page) {
  message.set_page_size(page.size);
  message.set_page_token(page.token);
  message.set_owner(page.owner);
}

template <class Message>
void SetProduct(Message& message, const wire::JobMessage& product, const std::string& session,
                const Deadline& deadline) {
  *message.mutable_product() = wire::ToProto(product);
  if (const auto left = TimeLeft(deadline))
    message.mutable_product()->set_timeout_ns(left->count());
  message.set_session_id(session);
}

template <class T, class Convert>
std::function<void(Calls::Reply)> Converting(Link::Later<T> done, Convert convert) {
  return [done = std::move(done), convert](Calls::Reply reply) {
    std::optional<T> value;
    try {
      if (!reply.error) value = convert(reply.message);
    } catch (const Error& error) {
      reply.error = error;
    }
    value ? done(*value) : done(reply.error.value());
  };
}

}  // namespace

Link::Link(const LinkOptions& options) : address_(options.carrier.address) {
  const Deadline patience = DeadlineAfter(kPromptly / 2);
  try {
    Open(options, true);
  } catch (const Error& error) {
    // A daemon that has too many local connections closes the next, and may still take one of gRPC.
    if (!is_local_ || calls_->heard() || error.code() != ErrorCode::kUnavailable ||
        HasPassed(patience))
      throw;
    Open(options, false);
  }
}

void Link::Open(const LinkOptions& options, bool may_be_local) {
  is_local_ = false;
  calls_ = std::make_shared<Calls>(options.carrier, options.on_lost);
  is_local_ = calls_->Connect(may_be_local);
  const auto open = [&](const std::string& id) {
    Request request;
    request.mutable_open_session()->set_session_id(id);
    request.mutable_open_session()->set_linger_ns(options.linger.count());
    const v1::OpenSessionResponse greeting = calls_->Call(request, Soon()).message.open_session();
    session_id_ = greeting.session_id();
    backend_ = greeting.backend();
    found_stopping_ = greeting.stopping();
  };
  try {
    try {
      open(options.session_id);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound && error.code() != ErrorCode::kServerRestarted)
        throw;
      open("");
    }
  } catch (const Error& error) {
    calls_->Disconnect(true);
    using enum ErrorCode;
    if (error.code() == kUnavailable || error.code() == kSystem || error.code() == kCancelled)
      throw;
    if (error.code() == kUnauthenticated) {
      Fail(error.code(), "gemmd at ", Quote(address_.Describe()),
           " turned you away: ", Escape(error.what()));
    }
    if (error.code() == kInvalidArgument) {
      Fail(kUnavailable, "gemmd at ", Quote(address_.Describe()),
           " does not understand this client; upgrade it if it is older: ", Escape(error.what()));
    }
    throw options.carrier.Loss(false, error.code() == kDeadlineExceeded
                                          ? Cat("no answer in ", kPromptly.count(), " s")
                                          : Escape(error.what()));
  }
}

Link::~Link() { calls_->Disconnect(!alive()); }

bool Link::alive() const { return calls_->alive(); }

Link::Answer Link::Run(const wire::JobMessage& job, std::shared_ptr<Lending> lending,
                       const Deadline& deadline, std::function<void()> if_unanswered) {
  Request request;
  const auto complete = [&](auto& message) {
    if (const auto left = TimeLeft(deadline)) message.set_timeout_ns(left->count());
    message.set_session_id(session_id_);
  };
  if (job.routine) {
    complete(*request.mutable_compute() = wire::RoutineToProto(job));
  } else if (job.search) {
    complete(*request.mutable_nearest() = wire::SearchToProto(job));
  } else if (job.row_copy) {
    complete(*request.mutable_copy_rows() = wire::RowCopyToProto(job));
  } else {
    SetProduct(*request.mutable_multiply(), job, session_id_, deadline);
  }
  Calls::Reply reply = calls_->Call(
      std::move(request), {Beyond(deadline), std::move(lending), std::move(if_unanswered)});
  const auto output_of = [](auto& result) {
    return Answer::Output{wire::FromProto(result.view(), "the result"),
                          result.has_data() ? std::move(*result.mutable_data()) : "",
                          result.matrix_id()};
  };
  Answer answer;
  if (!job.is_product()) {
    v1::ComputeResponse& response = *reply.message.mutable_compute();
    for (auto& result : *response.mutable_results()) answer.outputs.push_back(output_of(result));
    answer.timings = wire::FromProto(response.timings());
    answer.info = response.info();
  } else {
    answer.outputs.push_back(output_of(*reply.message.mutable_multiply()));
    answer.timings = wire::FromProto(reply.message.multiply().timings());
  }
  return answer;
}

JobStatus Link::SubmitJob(const wire::JobMessage& product, const wire::Submission& submission,
                          const Deadline& deadline) {
  Request request;
  v1::SubmitJobRequest& submit = *request.mutable_submit_job();
  SetProduct(submit, product, session_id_, deadline);
  submit.set_request_id(submission.request_id);
  submit.set_retry_id(submission.retry_id);
  submit.set_ends_with_session(submission.ends_with_session);
  submit.set_durable(submission.durable);
  return wire::FromProto(
      calls_->Call(std::move(request), {Beyond(deadline)}).message.submit_job().job());
}

Link::Waited Link::WaitJob(const std::string& id, const Deadline& until, bool with_result) {
  Request request;
  v1::WaitJobRequest& wait = *request.mutable_wait_job();
  wait.set_job_id(id);
  wait.set_session_id(session_id_);
  wait.set_with_result(with_result);
  const std::optional<Duration> left = TimeLeft(until);  // `until` may be long past.
  if (left) wait.set_timeout_ns(left->count());
  Calls::Reply reply = calls_->Call(std::move(request), {Beyond(DeadlineAfter(left))});
  v1::WaitJobResponse& response = *reply.message.mutable_wait_job();
  Waited waited{wire::FromProto(response.job()), std::nullopt};
  if (response.has_data()) waited.data = std::move(*response.mutable_data());
  return waited;
}

void Link::WatchJob(const std::string& id, Later<JobStatus> ended) {
  Request request;
  request.mutable_wait_job()->set_job_id(id);
  request.mutable_wait_job()->set_session_id(session_id_);
  calls_->Start(std::move(request), Converting<JobStatus>(std::move(ended), [](const auto& answer) {
                  return wire::FromProto(answer.wait_job().job());
                }));
}

JobStatus Link::GetJob(const std::string& id) {
  Request request;
  request.mutable_get_job()->set_job_id(id);
  return wire::FromProto(calls_->Call(std::move(request), Soon()).message.get_job().job());
}

wire::HeldJob Link::HoldJob(const std::string& id) {
  Request request;
  request.mutable_hold_job()->set_job_id(id);
  request.mutable_hold_job()->set_session_id(session_id_);
  const v1::HoldJobResponse held = calls_->Call(std::move(request), Soon()).message.hold_job();
  return {wire::FromProto(held.job()), held.hold_id()};
}

JobStatus Link::CancelJob(const std::string& id) {
  Request request;
  request.mutable_cancel_job()->set_job_id(id);
  return wire::FromProto(calls_->Call(std::move(request), {}).message.cancel_job().job());
}

Page<JobStatus> Link::ListJobs(const PageRequest& page) {
  Request request;
  SetPage(*request.mutable_list_jobs(), page);
  const Calls::Reply reply = calls_->Call(std::move(request), Soon());
  Page<JobStatus> found{.next_token = reply.message.list_jobs().next_page_token()};
  for (const v1::Job& job : reply.message.list_jobs().jobs())
    found.items.push_back(wire::FromProto(job));
  return found;
}

std::vector<std::string> Link::Create(std::span<const wire::NewMatrix> matrices,
                                      std::span<const std::string> used_with,
                                      const Deadline& deadline) {
  Request request;
  v1::CreateMatrixRequest& create = *request.mutable_create_matrix();
  create.set_session_id(session_id_);
  for (const wire::NewMatrix& matrix : matrices) *create.add_matrices() = wire::ToProto(matrix);
  create.mutable_used_with()->Assign(used_with.begin(), used_with.end());
  const Calls::Reply reply = calls_->Call(std::move(request), {Beyond(deadline)});
  const auto& ids = reply.message.create_matrix().matrix_ids();
  if (ids.size() != std::ssize(matrices)) {
    Fail(ErrorCode::kInternal, "gemmd made ", ids.size(), " matrices, not ", matrices.size());
  }
  return {ids.begin(), ids.end()};
}

void Link::Fill(std::span<const std::string> ids, std::shared_ptr<Lending> lending,
                const Deadline& deadline) {
  Request request;
  request.mutable_fill_matrix()->mutable_matrix_ids()->Assign(ids.begin(), ids.end());
  calls_->Call(std::move(request), {deadline, std::move(lending)});
}

void Link::Read(const std::string& id, const ViewSpec& view, int64_t offset,
                std::shared_ptr<Lending> lending) {
  Request request;
  v1::ReadMatrixRequest& read = *request.mutable_read_matrix();
  read.set_matrix_id(id);
  read.set_byte_offset(offset);
  *read.mutable_view() = wire::ToProto(view);
  calls_->Call(std::move(request), {.lending = std::move(lending)});
}

wire::FoundMatrix Link::GetMatrix(const std::string& id, bool hold) {
  Request request;
  request.mutable_get_matrix()->set_matrix_id(id);
  if (hold) request.mutable_get_matrix()->set_session_id(session_id_);
  return wire::FromProto(calls_->Call(std::move(request), Soon()).message.get_matrix());
}

Page<MatrixInfo> Link::ListMatrices(const PageRequest& page) {
  Request request;
  SetPage(*request.mutable_list_matrices(), page);
  request.mutable_list_matrices()->set_handles(page.handles);
  const Calls::Reply reply = calls_->Call(std::move(request), Soon());
  const v1::ListMatricesResponse& listed = reply.message.list_matrices();
  Page<MatrixInfo> found{.next_token = listed.next_page_token()};
  for (const v1::MatrixInfo& one : listed.matrices()) found.items.push_back(wire::FromProto(one));
  return found;
}

bool Link::Delete(const std::string& id) {
  Request request;
  request.mutable_delete_matrix()->add_matrix_ids(id);
  // It waits for the disk.
  return calls_->Call(std::move(request), {DeadlineAfter(std::chrono::minutes(2))})
             .message.delete_matrix()
             .deleted() > 0;
}

void Link::StartDelete(std::span<const std::string> ids, Later<bool> existed) {
  Request request;
  request.mutable_delete_matrix()->mutable_matrix_ids()->Assign(ids.begin(), ids.end());
  calls_->Start(std::move(request), Converting<bool>(std::move(existed), [](const auto& answer) {
                  return answer.delete_matrix().deleted() > 0;
                }));
}

std::vector<CallerUsage> Link::ListCallers() {
  Request request;
  request.mutable_list_callers();
  const Calls::Reply reply = calls_->Call(std::move(request), Soon());
  std::vector<CallerUsage> callers;
  for (const auto& one : reply.message.list_callers().callers())
    callers.push_back(wire::FromProto(one));
  return callers;
}

ServerInfo Link::Info() {
  Request request;
  request.mutable_get_server_info();
  ServerInfo info =
      wire::FromProto(calls_->Call(std::move(request), Soon()).message.get_server_info());
  info.address = address_.Direct().ToString();
  return info;
}

std::shared_ptr<Allocation> Link::Allocate(int64_t bytes,
                                           std::function<void(const std::string&)> release) {
  if (!is_local_) return nullptr;
  try {
    Request request;
    request.mutable_region()->set_create(bytes);
    const Calls::Reply created = calls_->Call(request, Soon());
    const std::string& id = created.message.region_id();
    auto allocation =
        std::make_shared<Allocation>(id, std::move(*created.file), bytes, std::move(release));
    request.mutable_region()->set_pin(id);
    calls_->Call(request, {});
    const std::lock_guard lock(mutex_);
    std::erase_if(allocations_, [](const auto& one) { return one.expired(); });
    allocations_.push_back(allocation);
    return allocation;
  } catch (const Error& error) {
    using enum ErrorCode;
    if (error.code() == kOverloaded || error.code() == kTooLarge || error.code() == kSystem)
      return nullptr;
    throw;
  }
}

void Link::StartRelease(const std::string& region_id) {
  Request request;
  request.mutable_region()->set_release(region_id);
  calls_->Start(std::move(request), [](const Calls::Reply&) {});
}

std::shared_ptr<Allocation> Link::FindAllocation(std::span<const std::byte> bytes) {
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Allocation>& one : allocations_) {
    if (auto allocation = one.lock(); allocation && allocation->Shares(bytes)) return allocation;
  }
  return nullptr;
}

}  // namespace gemm
