#include "server/rpc/calls.h"

#include <utility>

#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

using StreamRequest = v1::MultiplyStreamRequest;
using StreamResponse = v1::MultiplyStreamResponse;
using MatrixIds = std::vector<std::string>;

std::string InlineBytesOf(const Buffer& buffer) {
  return wire::AsString({buffer.data(), static_cast<size_t>(buffer.size())});
}

template <class Message>
void SetOutput(Message& message, const JobResult::Output& output) {
  *message.mutable_view() = wire::ToProto(output.view);
  if (output.data) {
    message.set_data(InlineBytesOf(*output.data));
  } else if (!output.matrix_id.empty()) {
    message.set_matrix_id(output.matrix_id);
  }
}

template <class Request>
PageRequest PageOf(const Request& request) {
  return {request.page_size(), request.page_token(), request.owner()};
}

void CheckMatrixCount(int count) {
  if (count >= 1 && count <= wire::kMaxMatricesPerCreate) return;
  Refuse("the request has ", count, " matrices, but must have from 1 to ",
         wire::kMaxMatricesPerCreate);
}

// One method for each call.
class Handler {
 public:
  Handler(Frontend& frontend, IncomingCall call)
      : frontend_(frontend), call_(std::move(call)), caller_(call_.peer.caller) {}

  void Run() {
    const StreamRequest& request = *call_.request;
    switch (request.call_case()) {
      case StreamRequest::kMultiply: Multiply(request.multiply()); break;
      case StreamRequest::kCompute: Compute(request.compute()); break;
      case StreamRequest::kNearest: Compute(request.nearest()); break;
      case StreamRequest::kCopyRows: Compute(request.copy_rows()); break;
      case StreamRequest::kSubmitJob: Submit(request.submit_job()); break;
      case StreamRequest::kWaitJob: Wait(request.wait_job()); break;
      case StreamRequest::kGetJob: GetJob(request.get_job()); break;
      case StreamRequest::kHoldJob: HoldJob(request.hold_job()); break;
      case StreamRequest::kCancelJob: CancelJob(request.cancel_job()); break;
      case StreamRequest::kListJobs: ListJobs(request.list_jobs()); break;
      case StreamRequest::kCreateMatrix: Create(request.create_matrix()); break;
      case StreamRequest::kFillMatrix: Fill(request.fill_matrix()); break;
      case StreamRequest::kReadMatrix: Read(request.read_matrix()); break;
      case StreamRequest::kGetMatrix: GetMatrix(request.get_matrix()); break;
      case StreamRequest::kListMatrices: ListMatrices(request.list_matrices()); break;
      case StreamRequest::kDeleteMatrix: Delete(request.delete_matrix()); break;
      case StreamRequest::kGetServerInfo: GetServerInfo(); break;
      case StreamRequest::kListCallers: ListCallers(); break;
      default: Refuse("the message has no call");
    }
  }

 private:
  template <class T, class Convert>
  Reply<T> ReplyWith(const Convert& convert) const {
    return {.succeed = [answer = call_.answer,
                        convert](T&& value) { answer(convert(std::move(value))); },
            .fail = [answer = call_.answer](const Error& error) { answer(Answer::Of(error)); }};
  }

  void AnswerWhenSaved(const Receipts& receipts, Answer success) const {
    if (receipts.empty()) {
      call_.answer(std::move(success));
      return;
    }
    WhenAllSettled(receipts, [&frontend = frontend_, answer = call_.answer,
                              success = std::move(success)](const std::optional<Error>& failure) {
      frontend.PostToWorker([=] { answer(failure ? Answer::Of(*failure) : success); });
    });
  }

  template <class Message>
  IncomingJob ToIncoming(const std::string& session, const Message& job) {
    return {.owner = {caller_, session},
            .connection = call_.peer.connection,
            .job = wire::FromProto(job),
            .storage = call_.request};
  }

  void Multiply(const v1::MultiplyRequest& request) {
    RunJob(ToIncoming(request.session_id(), request.product()),
           [](const JobResult& result, StreamResponse& tagged) {
             SetOutput(*tagged.mutable_multiply(), result.outputs.front());
             *tagged.mutable_multiply()->mutable_timings() = wire::ToProto(result.timings);
           });
  }

  template <class Request>
  void Compute(const Request& request) {
    RunJob(ToIncoming(request.session_id(), request),
           [](const JobResult& result, StreamResponse& tagged) {
             v1::ComputeResponse& response = *tagged.mutable_compute();
             for (const auto& output : result.outputs) SetOutput(*response.add_results(), output);
             *response.mutable_timings() = wire::ToProto(result.timings);
             response.set_info(result.info);
           });
  }

  void RunJob(IncomingJob job, void (*set)(const JobResult&, StreamResponse&)) {
    job.loan = call_.loan;
    const auto convert = [loan = call_.loan, set](JobResult result) {
      MatrixIds new_ids;
      for (const JobResult::Output& output : result.outputs) {
        if (output.id_is_new) new_ids.push_back(output.matrix_id);
      }
      const auto fill = [result = std::move(result), set,
                         pieces = loan ? loan->pieces_to_client() : 0](StreamResponse& tagged) {
        tagged.set_pieces(pieces);
        set(result, tagged);
      };
      return Answer{fill, std::move(new_ids)};
    };
    frontend_.Run(std::move(job), call_.cancel, ReplyWith<JobResult>(convert));
  }

  void Submit(const v1::SubmitJobRequest& request) {
    IncomingJob product = ToIncoming(request.session_id(), request.product());
    product.submission = {request.request_id(), request.retry_id(), request.ends_with_session(),
                          request.durable()};
    Receipts receipts;
    const JobStatus job = frontend_.Submit(std::move(product), &receipts);
    AnswerWhenSaved(receipts, {[job](StreamResponse& response) {
                      *response.mutable_submit_job()->mutable_job() = wire::ToProto(job);
                    }});
  }

  void Wait(const v1::WaitJobRequest& request) {
    std::optional<Duration> timeout;
    if (request.has_timeout_ns())
      timeout = wire::DurationFromProto(request.timeout_ns(), "timeout_ns");
    const auto convert = [](WaitResult result) {
      return Answer{[result = std::move(result)](StreamResponse& response) {
        *response.mutable_wait_job()->mutable_job() = wire::ToProto(result.status);
        if (!result.data) return;
        response.mutable_wait_job()->set_data(InlineBytesOf(*result.data));
        if (const auto damage = result.data->damage()) Answer::Of(*damage).fill(response);
      }};
    };
    frontend_.WaitJob({caller_, request.session_id()}, request.job_id(), timeout,
                      request.with_result(), call_.cancel, ReplyWith<WaitResult>(convert));
  }

  void GetJob(const v1::GetJobRequest& request) {
    call_.answer({[job = frontend_.GetJob(caller_, request.job_id())](StreamResponse& response) {
      *response.mutable_get_job()->mutable_job() = wire::ToProto(job);
    }});
  }

  void HoldJob(const v1::HoldJobRequest& request) {
    const wire::HeldJob held = frontend_.HoldJob({caller_, request.session_id()}, request.job_id());
    const auto fill = [held](StreamResponse& response) {
      *response.mutable_hold_job()->mutable_job() = wire::ToProto(held.job);
      response.mutable_hold_job()->set_hold_id(held.hold_id);
    };
    call_.answer({fill, {held.hold_id}});
  }

  void CancelJob(const v1::CancelJobRequest& request) {
    const auto convert = [](const WaitResult& result) {
      return Answer{[job = result.status](StreamResponse& response) {
        *response.mutable_cancel_job()->mutable_job() = wire::ToProto(job);
      }};
    };
    frontend_.CancelJob(caller_, request.job_id(), ReplyWith<WaitResult>(convert));
  }

  void ListJobs(const v1::ListJobsRequest& request) {
    call_.answer({[page = frontend_.ListJobs(caller_, PageOf(request))](StreamResponse& response) {
      v1::ListJobsResponse& listed = *response.mutable_list_jobs();
      for (const JobStatus& job : page.items) *listed.add_jobs() = wire::ToProto(job);
      listed.set_next_page_token(page.next_token);
    }});
  }

  void Create(const v1::CreateMatrixRequest& request) {
    CheckMatrixCount(request.matrices_size());
    std::vector<wire::NewMatrix> matrices;
    for (const auto& matrix : request.matrices()) {
      matrices.push_back(wire::FromProto(matrix, Cat("matrix ", matrices.size() + 1)));
    }
    const auto convert = [](const MatrixIds& ids) {
      const auto fill = [ids](StreamResponse& response) {
        response.mutable_create_matrix()->mutable_matrix_ids()->Assign(ids.begin(), ids.end());
      };
      return Answer{fill, ids};
    };
    frontend_.CreateMatrices({caller_, request.session_id()}, std::move(matrices),
                             MatrixIds(request.used_with().begin(), request.used_with().end()),
                             call_.cancel, ReplyWith<MatrixIds>(convert));
  }

  void Fill(const v1::FillMatrixRequest& request) {
    CheckMatrixCount(request.matrix_ids_size());
    frontend_.Fill(caller_, {request.matrix_ids().begin(), request.matrix_ids().end()}, *call_.loan,
                   call_.cancel, [answer = call_.answer](const std::optional<Error>& error) {
                     answer(error ? Answer::Of(*error) : Answer());
                   });
  }

  // It is answered as soon as the number of its pieces is known. But a file can fail while it is
  // read, so that is answered after them.
  void Read(const v1::ReadMatrixRequest& request) {
    const auto hand = [request, loan = call_.loan, cancel = call_.cancel,
                       answer = call_.answer](BufferPtr buffer) {
      const auto conclude = [answer, &same = *loan](const std::optional<Error>& failure) {
        const auto fill = [pieces = same.pieces_to_client()](StreamResponse& response) {
          response.set_pieces(pieces);
        };
        answer(failure ? Answer::Of(*failure) : Answer{fill});
      };
      const bool in_file = buffer->file() != nullptr;
      Loan::Done handed = [](const std::optional<Error>&) {};
      if (in_file) {
        handed = [conclude, buffer](const std::optional<Error>& failure) mutable {
          const std::optional<Error> damage = std::exchange(buffer, nullptr)->damage();
          conclude(damage ? damage : failure);
        };
      }
      const std::optional<Error> failure = FailureOf([&] {
        const auto [bytes, range] = Reading(request, *buffer);
        if (range.count == 0) buffer->delivery().CountFetched(0);
        loan->Hand(
            bytes, range, buffer, cancel,
            [buffer](int64_t count) { buffer->delivery().CountFetched(count); }, std::move(handed));
      });
      buffer.reset();
      if (failure || !in_file) conclude(failure);
    };
    frontend_.Read(
        {caller_, call_.session}, request.matrix_id(), call_.cancel,
        {hand, [answer = call_.answer](const Error& error) { answer(Answer::Of(error)); }},
        call_.loan.get());
  }

  void GetMatrix(const v1::GetMatrixRequest& request) {
    const wire::FoundMatrix found =
        frontend_.GetMatrix({caller_, request.session_id()}, request.matrix_id());
    call_.answer({[found](StreamResponse& response) {
                    *response.mutable_get_matrix() = wire::ToProto(found);
                  },
                  found.matrix_id.empty() ? MatrixIds() : MatrixIds{found.matrix_id}});
  }

  void ListMatrices(const v1::ListMatricesRequest& request) {
    PageRequest wanted = PageOf(request);
    wanted.handles = request.handles();
    call_.answer({[page = frontend_.ListMatrices(caller_, wanted)](StreamResponse& response) {
      v1::ListMatricesResponse& listed = *response.mutable_list_matrices();
      for (const MatrixInfo& matrix : page.items) *listed.add_matrices() = wire::ToProto(matrix);
      listed.set_next_page_token(page.next_token);
    }});
  }

  void Delete(const v1::DeleteMatrixRequest& request) {
    int deleted = 0;
    Receipts receipts;
    for (const std::string& id : request.matrix_ids())
      deleted += frontend_.Delete(caller_, id, &receipts) ? 1 : 0;
    AnswerWhenSaved(receipts, {[deleted](StreamResponse& response) {
                      response.mutable_delete_matrix()->set_deleted(deleted);
                    }});
  }

  void ListCallers() {
    call_.answer({[callers = frontend_.ListCallers(caller_)](StreamResponse& response) {
      v1::ListCallersResponse& listed = *response.mutable_list_callers();
      for (const CallerUsage& caller : callers) *listed.add_callers() = wire::ToProto(caller);
    }});
  }

  void GetServerInfo() {
    ServerInfo info = frontend_.Info();
    info.caller = caller_;
    call_.answer({[info](StreamResponse& response) {
      *response.mutable_get_server_info() = wire::ToProto(info);
    }});
  }

  Frontend& frontend_;
  const IncomingCall call_;
  const std::string& caller_;
};

}  // namespace

Answer Answer::Of(const Error& error) {
  return {
      [error](StreamResponse& response) { *response.mutable_failure() = wire::ToProto(error); }};
}

void Dispatch(Frontend& frontend, IncomingCall call) { Handler(frontend, std::move(call)).Run(); }

Reading::Reading(const v1::ReadMatrixRequest& request, const Buffer& buffer) {
  const std::span<const std::byte> all(buffer.data(), static_cast<size_t>(buffer.size()));
  const ViewSpec view =
      request.has_view() ? wire::FromProto(request.view(), "the view")
                         : ViewSpec{.type = ElementType::kI8, .rows = 1, .cols = std::ssize(all)};
  CheckView("the view", view, std::ssize(all));
  const int64_t size = PackedBytes("the view", view);
  const int64_t offset = request.byte_offset();
  const int64_t count = request.byte_count();
  if (offset < 0 || offset > size || count < 0 || count > size - offset) {
    Refuse(Describe(request.matrix_id()), ": ", count, " bytes at offset ", offset,
           " do not lie inside its ", size, " bytes");
  }
  if (offset % SizeOf(view.type) != 0 || count % SizeOf(view.type) != 0) {
    Refuse(count, " bytes at offset ", offset, " are not whole ", view.type, " elements");
  }
  bytes = Packer(View(all, view));
  range = {offset, request.has_byte_count() ? count : size - offset};
}

}  // namespace gemm
