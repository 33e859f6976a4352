// Today's client, and a daemon from before sessions were opened on the stream.
#include <grpcpp/server_builder.h>

#include "proto/wire/convert.h"
#include "tests/server/rpc/protocol_test.h"
#include "tests/support/errors.h"

namespace gemm::test {
namespace {

// Refuses each call, as gemmd 0.1.0 does one with a field that it does not know.
class OldService final : public v1::Gemm::Service {
  grpc::Status MultiplyStream(
      grpc::ServerContext* /*context*/,
      grpc::ServerReaderWriter<v1::MultiplyStreamResponse, v1::MultiplyStreamRequest>* stream)
      override {
    for (v1::MultiplyStreamRequest request; stream->Read(&request);) {
      v1::MultiplyStreamResponse response;
      response.set_tag(request.tag());
      *response.mutable_failure() =
          wire::ToProto(Error(ErrorCode::kInvalidArgument, "the request has an unknown field"));
      stream->Write(response);
    }
    return grpc::Status::OK;
  }
};

TEST(OldDaemon, TheClientSaysToUpgradeIt) {
  wire::KeepGrpcRunning();
  const TemporaryFolder folder;
  const std::string address = "unix:" + folder / "s";
  OldService service;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort(address, grpc::InsecureServerCredentials())
                          .RegisterService(&service)
                          .BuildAndStart();
  ASSERT_NE(server, nullptr);
  EXPECT_ERROR(Client(address).Info(), kUnavailable, "upgrade it", "unknown field");
}

}  // namespace
}  // namespace gemm::test
