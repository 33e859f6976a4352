#include "server/rpc/service.h"

#include <memory>
#include <string>
#include <vector>

#include "gemm/v1/gemm.grpc.pb.h"
#include "server/rpc/calls.h"
#include "server/rpc/reactors.h"
#include "server/rpc/stream_call.h"
#include "server/rpc/transfer_calls.h"

namespace gemm {
namespace {

using Bytes = grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;
using MatrixIds = std::vector<std::string>;

std::string CallerOf(const Context& /*context*/) { return kAnonymous; }

Peer PeerOf(const Context& context) { return {CallerOf(context), context.peer()}; }

template <class Body>
UnaryCall* Start(Context* context, Bytes* response, Body body) {
  auto* call = new UnaryCall(*context, *response);
  call->Guard([&] { body(*call); });
  return call;
}

template <class Message>
std::shared_ptr<const Message> ParseWithData(const Bytes& bytes) {
  auto message = std::make_shared<Message>();
  Parse(bytes, wire::kMaxDataMessageBytes, *message);
  return message;
}

std::vector<wire::NewMatrix> NewMatrices(const v1::CreateMatrixRequest& request) {
  if (request.matrices().empty() || request.matrices_size() > wire::kMaxMatricesPerCreate) {
    Refuse("the request has ", request.matrices_size(), " matrices, but must have from 1 to ",
           wire::kMaxMatricesPerCreate);
  }
  std::vector<wire::NewMatrix> matrices;
  for (const auto& matrix : request.matrices()) {
    matrices.push_back(wire::FromProto(matrix, Cat("matrix ", matrices.size() + 1)));
  }
  return matrices;
}

template <template <class> class... Methods>
struct With {
  using Service = v1::Gemm::Service;
};
template <template <class> class First, template <class> class... Rest>
struct With<First, Rest...> {
  using Service = First<typename With<Rest...>::Service>;
};
using RawService =
    With<v1::Gemm::WithRawCallbackMethod_Multiply, v1::Gemm::WithRawCallbackMethod_MultiplyStream,
         v1::Gemm::WithRawCallbackMethod_SubmitJob, v1::Gemm::WithRawCallbackMethod_GetJob,
         v1::Gemm::WithRawCallbackMethod_WaitJob, v1::Gemm::WithRawCallbackMethod_CancelJob,
         v1::Gemm::WithRawCallbackMethod_ListJobs, v1::Gemm::WithRawCallbackMethod_GetMatrix,
         v1::Gemm::WithRawCallbackMethod_ListMatrices, v1::Gemm::WithRawCallbackMethod_CreateMatrix,
         v1::Gemm::WithRawCallbackMethod_WriteMatrix, v1::Gemm::WithRawCallbackMethod_ReadMatrix,
         v1::Gemm::WithRawCallbackMethod_DeleteMatrix, v1::Gemm::WithRawCallbackMethod_OpenSession,
         v1::Gemm::WithRawCallbackMethod_GetServerInfo>::Service;

class Service final : public RawService {
 public:
  explicit Service(Frontend& frontend) : frontend_(frontend) {}

  UnaryCall* Multiply(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      auto owned = ParseWithData<v1::MultiplyRequest>(*message);
      const v1::MultiplyRequest& request = *owned;
      const Peer peer = PeerOf(*context);
      const auto convert = [this, &call, caller = peer.caller](const MultiplyResult& result) {
        if (result.id_is_new) DeleteIfAbandoned(call, caller, {result.matrix_id});
        return ToResponse(result);
      };
      frontend_.Multiply(ToIncoming(peer, request, std::move(owned)), call.stop_token(),
                         call.ReplyWith<MultiplyResult>(convert));
    });
  }

  StreamCall* MultiplyStream(Context* context) override {
    return new StreamCall(*context, frontend_, PeerOf(*context));
  }

  UnaryCall* SubmitJob(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto request = ParseWithData<v1::SubmitJobRequest>(*message);
      call.Succeed(Submit(frontend_, PeerOf(*context), *request, request));
    });
  }

  UnaryCall* GetJob(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto request = ParsePlain<v1::GetJobRequest>(*message);
      v1::GetJobResponse found;
      *found.mutable_job() = wire::ToProto(frontend_.GetJob(CallerOf(*context), request.job_id()));
      call.Succeed(found);
    });
  }

  UnaryCall* WaitJob(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      Wait(frontend_, PeerOf(*context), ParsePlain<v1::WaitJobRequest>(*message), call.stop_token(),
           call.ReplyWith<WaitResult>([](const WaitResult& result) { return ToResponse(result); }));
    });
  }

  UnaryCall* CancelJob(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto convert = [](const WaitResult& result) {
        v1::CancelJobResponse ended;
        *ended.mutable_job() = wire::ToProto(result.status);
        return ended;
      };
      frontend_.CancelJob(CallerOf(*context), ParsePlain<v1::CancelJobRequest>(*message).job_id(),
                          call.ReplyWith<WaitResult>(convert));
    });
  }

  UnaryCall* ListJobs(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto request = ParsePlain<v1::ListJobsRequest>(*message);
      const Page<JobStatus> page =
          frontend_.ListJobs(CallerOf(*context), {request.page_size(), request.page_token()});
      v1::ListJobsResponse listed;
      for (const JobStatus& job : page.items) *listed.add_jobs() = wire::ToProto(job);
      listed.set_next_page_token(page.next_token);
      call.Succeed(listed);
    });
  }

  UnaryCall* CreateMatrix(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto request = ParsePlain<v1::CreateMatrixRequest>(*message);
      const Owner owner{CallerOf(*context), request.session_id()};
      const auto convert = [this, &call, caller = owner.caller](const MatrixIds& ids) {
        DeleteIfAbandoned(call, caller, ids);
        v1::CreateMatrixResponse created;
        created.mutable_matrix_ids()->Assign(ids.begin(), ids.end());
        return created;
      };
      frontend_.CreateMatrices(owner, NewMatrices(request),
                               MatrixIds(request.used_with().begin(), request.used_with().end()),
                               call.stop_token(), call.ReplyWith<MatrixIds>(convert));
    });
  }

  WriteCall* WriteMatrix(Context* context, Bytes* response) override {
    *response = Serialize(v1::WriteMatrixResponse());
    return new WriteCall(*context, frontend_, CallerOf(*context));
  }

  ReadCall* ReadMatrix(Context* context, const Bytes* message) override {
    return new ReadCall(*context, frontend_, CallerOf(*context), *message);
  }

  UnaryCall* DeleteMatrix(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      call.Succeed(
          Delete(frontend_, PeerOf(*context), ParsePlain<v1::DeleteMatrixRequest>(*message)));
    });
  }

  UnaryCall* GetMatrix(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto request = ParsePlain<v1::GetMatrixRequest>(*message);
      const Owner owner{CallerOf(*context), request.session_id()};
      const wire::FoundMatrix found = frontend_.GetMatrix(owner, request.matrix_id());
      if (!found.matrix_id.empty()) DeleteIfAbandoned(call, owner.caller, {found.matrix_id});
      call.Succeed(wire::ToProto(found));
    });
  }

  UnaryCall* ListMatrices(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto request = ParsePlain<v1::ListMatricesRequest>(*message);
      const Page<MatrixInfo> page =
          frontend_.ListMatrices(CallerOf(*context), {request.page_size(), request.page_token()});
      v1::ListMatricesResponse listed;
      for (const MatrixInfo& matrix : page.items) *listed.add_matrices() = wire::ToProto(matrix);
      listed.set_next_page_token(page.next_token);
      call.Succeed(listed);
    });
  }

  SessionCall* OpenSession(Context* context, const Bytes* message) override {
    return new SessionCall(*context, frontend_, CallerOf(*context), *message);
  }

  UnaryCall* GetServerInfo(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      ParsePlain<v1::GetServerInfoRequest>(*message);
      call.Succeed(wire::ToProto(frontend_.Info()));
    });
  }

 private:
  // Nobody could delete matrices whose ids never reached their client.
  void DeleteIfAbandoned(UnaryCall& call, const std::string& caller, const MatrixIds& ids) {
    call.IfAbandoned([this, caller, ids] {
      for (const std::string& id : ids) frontend_.Delete(caller, id);
    });
  }

  Frontend& frontend_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Frontend& frontend) {
  return std::make_unique<Service>(frontend);
}

}  // namespace gemm
