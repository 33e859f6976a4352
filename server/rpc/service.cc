#include "server/rpc/service.h"

#include <memory>
#include <string>
#include <vector>

#include "gemm/v1/gemm.grpc.pb.h"
#include "server/rpc/reactors.h"

namespace gemm {
namespace {

using Bytes = grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;
using Ids = std::vector<std::string>;

// No transport proves an identity, so all who can connect are one caller.
std::string CallerOf(const Context& /*context*/) { return "anonymous"; }

template <class Body>
UnaryCall* Start(Context* context, Bytes* response, Body body) {
  auto* call = new UnaryCall(*context, *response);
  call->Guard([&] { body(*call); });
  return call;
}

v1::MultiplyResponse ToResponse(const MultiplyResult& result) {
  v1::MultiplyResponse response;
  *response.mutable_view() = wire::ToProto(result.view);
  *response.mutable_timings() = wire::ToProto(result.timings);
  if (result.data) {
    response.set_data(
        wire::AsString({result.data->data(), static_cast<size_t>(result.data->size())}));
  } else {
    response.set_matrix_id(result.matrix_id);
  }
  return response;
}

std::vector<wire::NewMatrix> NewMatrices(const v1::CreateMatrixRequest& request) {
  if (request.matrices().empty() || request.matrices_size() > wire::kMaxMatricesPerCreate) {
    Refuse("the request has ", request.matrices_size(), " matrices, but must have from 1 to ",
           wire::kMaxMatricesPerCreate);
  }
  std::vector<wire::NewMatrix> matrices;
  for (const auto& matrix : request.matrices()) {
    matrices.push_back(
        {wire::FromProto(matrix.view(), Cat("matrix ", matrices.size() + 1)), matrix.single_use()});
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
    With<v1::Gemm::WithRawCallbackMethod_Multiply, v1::Gemm::WithRawCallbackMethod_CreateMatrix,
         v1::Gemm::WithRawCallbackMethod_WriteMatrix, v1::Gemm::WithRawCallbackMethod_ReadMatrix,
         v1::Gemm::WithRawCallbackMethod_DeleteMatrix, v1::Gemm::WithRawCallbackMethod_OpenSession,
         v1::Gemm::WithRawCallbackMethod_GetServerInfo>::Service;

class Service final : public RawService {
 public:
  explicit Service(Frontend& frontend) : frontend_(frontend) {}

  UnaryCall* Multiply(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      auto request = std::make_shared<v1::MultiplyRequest>();
      Parse(*message, wire::kMaxDataMessageBytes, *request);
      const Owner owner{CallerOf(*context), request->session_id()};
      const wire::ProductMessage product = wire::FromProto(request->product());
      const auto convert = [this, &call, caller = owner.caller,
                            own_output =
                                request->product().has_output()](const MultiplyResult& result) {
        if (!result.data && !own_output) DeleteIfAbandoned(call, caller, {result.matrix_id});
        return ToResponse(result);
      };
      frontend_.Multiply(owner, product, std::move(request), call.stop_token(),
                         call.ReplyWith<MultiplyResult>(convert));
    });
  }

  UnaryCall* CreateMatrix(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto request = ParsePlain<v1::CreateMatrixRequest>(*message);
      const Owner owner{CallerOf(*context), request.session_id()};
      const auto convert = [this, &call, caller = owner.caller](const Ids& ids) {
        DeleteIfAbandoned(call, caller, ids);
        v1::CreateMatrixResponse created;
        created.mutable_matrix_ids()->Assign(ids.begin(), ids.end());
        return created;
      };
      frontend_.CreateMatrices(owner, NewMatrices(request), call.stop_token(),
                               call.ReplyWith<Ids>(convert));
    });
  }

  WriteCall* WriteMatrix(Context* context, Bytes* response) override {
    *response = Serialize(v1::WriteMatrixResponse());
    return new WriteCall(*context, frontend_.catalog(), CallerOf(*context));
  }

  ReadCall* ReadMatrix(Context* context, const Bytes* message) override {
    return new ReadCall(*context, frontend_.catalog(), CallerOf(*context), *message);
  }

  UnaryCall* DeleteMatrix(Context* context, const Bytes* message, Bytes* response) override {
    return Start(context, response, [&](UnaryCall& call) {
      const auto request = ParsePlain<v1::DeleteMatrixRequest>(*message);
      const std::string caller = CallerOf(*context);
      for (const std::string& id : request.matrix_ids()) frontend_.catalog().Delete(caller, id);
      call.Succeed(v1::DeleteMatrixResponse());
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
  void DeleteIfAbandoned(UnaryCall& call, const std::string& caller, const Ids& ids) {
    call.IfAbandoned([this, caller, ids] {
      for (const std::string& id : ids) frontend_.catalog().Delete(caller, id);
    });
  }

  Frontend& frontend_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Frontend& frontend) {
  return std::make_unique<Service>(frontend);
}

}  // namespace gemm
