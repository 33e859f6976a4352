#include "server/rpc/service.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>

#include <algorithm>
#include <cctype>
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
using Request = v1::MultiplyStreamRequest;
using Response = v1::MultiplyStreamResponse;

std::string_view TokenOf(const Context& context) {
  const auto found = context.client_metadata().find(wire::kTokenHeader);
  if (found == context.client_metadata().end()) return "";
  const std::string_view value(found->second.data(), found->second.size());
  const std::string_view scheme = wire::kTokenScheme;
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  const bool bearer = std::ranges::equal(value.substr(0, scheme.size()), scheme, {}, lower, lower);
  return bearer ? Trim(value.substr(scheme.size())) : "";
}

std::string CertifiedCaller(const Context& context) {
  const std::shared_ptr<const grpc::AuthContext> proof = context.auth_context();
  const auto first = [&](const char* property) {
    const std::vector<grpc::string_ref> values = proof->FindPropertyValues(property);
    return values.empty() ? std::string_view()
                          : std::string_view(values[0].data(), values[0].size());
  };
  return CallerOfCertificate(first(GRPC_X509_SUBJECT_PROPERTY_NAME),
                             first(GRPC_X509_SAN_PROPERTY_NAME));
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
         v1::Gemm::WithRawCallbackMethod_Compute, v1::Gemm::WithRawCallbackMethod_Nearest,
         v1::Gemm::WithRawCallbackMethod_CopyRows, v1::Gemm::WithRawCallbackMethod_SubmitJob,
         v1::Gemm::WithRawCallbackMethod_GetJob, v1::Gemm::WithRawCallbackMethod_HoldJob,
         v1::Gemm::WithRawCallbackMethod_WaitJob, v1::Gemm::WithRawCallbackMethod_CancelJob,
         v1::Gemm::WithRawCallbackMethod_ListJobs, v1::Gemm::WithRawCallbackMethod_GetMatrix,
         v1::Gemm::WithRawCallbackMethod_ListMatrices, v1::Gemm::WithRawCallbackMethod_CreateMatrix,
         v1::Gemm::WithRawCallbackMethod_WriteMatrix, v1::Gemm::WithRawCallbackMethod_ReadMatrix,
         v1::Gemm::WithRawCallbackMethod_DeleteMatrix, v1::Gemm::WithRawCallbackMethod_OpenSession,
         v1::Gemm::WithRawCallbackMethod_ListCallers,
         v1::Gemm::WithRawCallbackMethod_GetServerInfo>::Service;

class Service final : public RawService {
 public:
  Service(Frontend& frontend, const Gate& gate, Connections& connections, Switchboard& switchboard,
          std::optional<uid_t> uid, std::stop_token parting)
      : frontend_(frontend),
        gate_(gate),
        connections_(connections),
        switchboard_(switchboard),
        uid_(uid),
        parting_(std::move(parting)) {}

  UnaryCall* Multiply(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_multiply, &Response::multiply,
                 wire::kMaxDataMessageBytes);
  }

  UnaryCall* Compute(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_compute, &Response::compute,
                 wire::kMaxDataMessageBytes);
  }

  UnaryCall* Nearest(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_nearest, &Response::compute,
                 wire::kMaxDataMessageBytes);
  }

  UnaryCall* CopyRows(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_copy_rows, &Response::compute,
                 wire::kMaxDataMessageBytes);
  }

  UnaryCall* SubmitJob(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_submit_job, &Response::submit_job,
                 wire::kMaxDataMessageBytes);
  }

  UnaryCall* GetJob(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_get_job, &Response::get_job);
  }

  UnaryCall* HoldJob(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_hold_job, &Response::hold_job);
  }

  UnaryCall* WaitJob(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_wait_job, &Response::wait_job);
  }

  UnaryCall* CancelJob(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_cancel_job, &Response::cancel_job);
  }

  UnaryCall* ListJobs(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_list_jobs, &Response::list_jobs);
  }

  UnaryCall* CreateMatrix(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_create_matrix, &Response::create_matrix);
  }

  UnaryCall* GetMatrix(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_get_matrix, &Response::get_matrix);
  }

  UnaryCall* ListMatrices(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_list_matrices, &Response::list_matrices);
  }

  UnaryCall* DeleteMatrix(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_delete_matrix, &Response::delete_matrix);
  }

  UnaryCall* ListCallers(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_list_callers, &Response::list_callers);
  }

  UnaryCall* GetServerInfo(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(*context, *in, *out, &Request::mutable_get_server_info,
                 &Response::get_server_info);
  }

  grpc::ServerBidiReactor<Bytes, Bytes>* MultiplyStream(Context* context) override {
    return Open<StreamCall>(*context, [&](const Peer& peer) {
      return new StreamCall(*context, frontend_, switchboard_, peer, parting_);
    });
  }

  grpc::ServerReadReactor<Bytes>* WriteMatrix(Context* context, Bytes* response) override {
    *response = Serialize(v1::WriteMatrixResponse());
    return Open<WriteCall>(*context, [&](const Peer& peer) {
      return new WriteCall(*context, frontend_, peer.caller);
    });
  }

  grpc::ServerWriteReactor<Bytes>* ReadMatrix(Context* context, const Bytes* message) override {
    return Open<ReadCall>(*context, [&](const Peer& peer) {
      return new ReadCall(*context, frontend_, peer.caller, *message);
    });
  }

  grpc::ServerWriteReactor<Bytes>* OpenSession(Context* context, const Bytes* message) override {
    return Open<SessionCall>(*context, [&](const Peer& peer) {
      return new SessionCall(*context, frontend_, peer.caller, *message, parting_);
    });
  }

 private:
  Pass Identify(const Context& context) const {
    std::string proven = kAnonymous;
    if (uid_) {
      proven = CallerOfUid(*uid_);
    } else if (!gate_.options().tls_client_ca.empty()) {
      proven = CertifiedCaller(context);
    }
    return gate_.Identify(TokenOf(context), std::move(proven));
  }

  // Each call begins in this or in Open, so none reaches the frontend without a caller. It is
  // dispatched as if it had come on a stream, in these fields of the stream's messages.
  template <class In, class Out>
  UnaryCall* Unary(Context& context, const Bytes& in, Bytes& out, In* (Request::*call_field)(),
                   const Out& (Response::*answer_field)() const,
                   int64_t most_bytes = wire::kMaxPlainMessageBytes) {
    auto* call = new UnaryCall(context, frontend_, out);
    call->Guard([&] {
      const Pass pass = Identify(context);
      const Peer peer{pass.caller, context.peer()};
      call->Admit(connections_, Connections::NameOfPeer(peer.connection, uid_), pass.revoked);
      auto request = std::make_shared<Request>();
      Parse(in, most_bytes, *(*request.*call_field)());
      const auto finish = [this, call, answer_field, caller = peer.caller](Answer answer) {
        call->Guard([&] {
          Response response;
          std::exchange(answer.fill,
                        nullptr)(response);  // Its memory is back before the client hears.
          DeleteIfAbandoned(*call, caller, answer.new_ids);
          response.has_failure() ? call->Fail(wire::FromProto(response.failure()))
                                 : call->Succeed((response.*answer_field)());
        });
      };
      Dispatch(frontend_, {peer, std::move(request), call->stop_token(), nullptr, finish});
    });
    return call;
  }

  template <class Call, class Make>
  Call::Plain* Open(Context& context, Make make) {
    try {
      const Pass pass = Identify(context);
      const Peer peer{pass.caller, context.peer()};
      std::string connection = Connections::NameOfPeer(peer.connection, uid_);
      Call* call = make(peer);
      call->Admit(connections_, std::move(connection), pass.revoked);
      return call;
    } catch (const std::exception&) {
      auto* refused = new Call::Plain(context, frontend_);
      refused->TurnAway(CurrentError());
      return refused;
    }
  }

  // Nobody could delete matrices whose ids never reached their client.
  void DeleteIfAbandoned(UnaryCall& call, const std::string& caller,
                         const std::vector<std::string>& ids) {
    call.IfAbandoned([this, caller, ids] {
      for (const std::string& id : ids) frontend_.Delete(caller, id);
    });
  }

  Frontend& frontend_;
  const Gate& gate_;
  Connections& connections_;
  Switchboard& switchboard_;
  const std::optional<uid_t> uid_;
  const std::stop_token parting_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Frontend& frontend, const Gate& gate,
                                           Connections& connections, Switchboard& switchboard,
                                           std::optional<uid_t> uid, std::stop_token parting) {
  return std::make_unique<Service>(frontend, gate, connections, switchboard, uid,
                                   std::move(parting));
}

}  // namespace gemm
