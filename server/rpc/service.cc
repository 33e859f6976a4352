#include "server/rpc/service.h"

#include <string>
#include <vector>

#include "gemm/v1/gemm.grpc.pb.h"
#include "server/rpc/reactors.h"

namespace gemm {
namespace {

using Context = grpc::CallbackServerContext;

// No transport proves an identity, so all who can connect are one caller.
std::string CallerOf(const Context& /*context*/) { return "anonymous"; }

template <class Body>
UnaryCall* Start(Context* context, const google::protobuf::Message& request, Body body) {
  auto* call = new UnaryCall(*context);
  call->Guard([&] {
    wire::RefuseUnknownFields(request);
    body(*call);
  });
  return call;
}

class Service final : public v1::Gemm::CallbackService {
 public:
  explicit Service(Frontend& frontend) : frontend_(frontend) {}

  UnaryCall* Multiply(Context* context, const v1::MultiplyRequest* request,
                      v1::MultiplyResponse* response) override {
    const auto fill = [response](const MultiplyResult& result) {
      *response->mutable_view() = wire::ToProto(result.view);
      *response->mutable_timings() = wire::ToProto(result.timings);
      if (result.data) {
        response->set_data(
            wire::AsString({result.data->data(), static_cast<size_t>(result.data->size())}));
      } else {
        response->set_matrix_id(result.matrix_id);
      }
    };
    return Start(context, *request, [&](UnaryCall& call) {
      frontend_.Multiply({CallerOf(*context), request->session_id()},
                         wire::FromProto(request->product()), call.stop_token(),
                         call.ReplyWith<MultiplyResult>(fill));
    });
  }

  UnaryCall* CreateMatrix(Context* context, const v1::CreateMatrixRequest* request,
                          v1::CreateMatrixResponse* response) override {
    const auto fill = [response](const std::vector<std::string>& ids) {
      response->mutable_matrix_ids()->Assign(ids.begin(), ids.end());
    };
    return Start(context, *request, [&](UnaryCall& call) {
      if (request->matrices().empty() || request->matrices_size() > wire::kMaxMatricesPerCreate) {
        Refuse("the request has ", request->matrices_size(), " matrices, but must have from 1 to ",
               wire::kMaxMatricesPerCreate);
      }
      std::vector<wire::NewMatrix> matrices;
      for (const auto& matrix : request->matrices()) {
        matrices.push_back({wire::FromProto(matrix.view(), Cat("matrix ", matrices.size() + 1)),
                            matrix.single_use()});
      }
      frontend_.CreateMatrices({CallerOf(*context), request->session_id()}, std::move(matrices),
                               call.ReplyWith<std::vector<std::string>>(fill));
    });
  }

  WriteCall* WriteMatrix(Context* context, v1::WriteMatrixResponse* /*response*/) override {
    return new WriteCall(*context, frontend_.catalog(), CallerOf(*context));
  }

  ReadCall* ReadMatrix(Context* context, const v1::ReadMatrixRequest* request) override {
    return new ReadCall(*context, frontend_.catalog(), CallerOf(*context), *request);
  }

  UnaryCall* DeleteMatrix(Context* context, const v1::DeleteMatrixRequest* request,
                          v1::DeleteMatrixResponse* /*response*/) override {
    return Start(context, *request, [&](UnaryCall& call) {
      const std::string caller = CallerOf(*context);
      for (const std::string& id : request->matrix_ids()) frontend_.catalog().Delete(caller, id);
      call.Finish(grpc::Status::OK);
    });
  }

  SessionCall* OpenSession(Context* context, const v1::OpenSessionRequest* request) override {
    return new SessionCall(*context, frontend_, CallerOf(*context), *request);
  }

  UnaryCall* GetServerInfo(Context* context, const v1::GetServerInfoRequest* request,
                           v1::GetServerInfoResponse* response) override {
    return Start(context, *request, [&](UnaryCall& call) {
      *response = wire::ToProto(frontend_.Info());
      call.Finish(grpc::Status::OK);
    });
  }

 private:
  Frontend& frontend_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Frontend& frontend) {
  return std::make_unique<Service>(frontend);
}

}  // namespace gemm
