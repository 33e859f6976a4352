// gRPC at its quickest: raw bytes, and one thread at each end that polls its own queue.
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cstring>

#include "bench/harness.h"
#include "bench/measure/subjects.h"
#include "common/base/text.h"
#include "proto/wire/runtime.h"

namespace gemm::bench {
namespace {

// Waits for `count` operations, and says whether all succeeded.
bool Await(grpc::CompletionQueue& queue, int count = 1) {
  bool all = true;
  for (int i = 0; i < count; ++i) {
    void* tag = nullptr;
    bool ok = false;
    all = queue.Next(&tag, &ok) && ok && all;
  }
  return all;
}

// Shares the memory of the message's first `bytes`.
grpc::ByteBuffer StartOf(const grpc::ByteBuffer& message, size_t bytes) {
  std::vector<grpc::Slice> slices;
  if (!message.Dump(&slices).ok()) Fail(ErrorCode::kInternal, "cannot read a message");
  size_t count = 0;
  for (; count < slices.size() && bytes > 0; ++count) {
    slices[count] = slices[count].sub(0, std::min(bytes, slices[count].size()));
    bytes -= slices[count].size();
  }
  return {slices.data(), count};
}

void CheckEcho(const grpc::ByteBuffer& answer, const Trial& trial) {
  grpc::Slice bytes;
  if (!answer.DumpToSingleSlice(&bytes).ok() || std::ssize(bytes) != trial.result_bytes() ||
      std::memcmp(bytes.begin(), trial.operands.data(), bytes.size()) != 0) {
    Fail(ErrorCode::kInternal, "the bytes that came back are wrong");
  }
}

}  // namespace

void ServeGrpcEcho(const std::string& address, int64_t answer_bytes, const Ready& ready) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (!server) Fail(ErrorCode::kSystem, "cannot listen on ", Quote(address));
  ready(address);

  while (true) {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream(&context);
    service.RequestCall(&context, &stream, queue.get(), queue.get(), &stream);
    Await(*queue);
    grpc::ByteBuffer message;
    stream.Read(&message, &stream);
    for (int pending = 1; Await(*queue, pending); pending = 2) {
      stream.Write(StartOf(message, answer_bytes), &stream);
      stream.Read(&message, &stream);
    }
    stream.Finish(grpc::Status::OK, &stream);
    Await(*queue);
  }
}

Measurements TimeGrpcEcho(const Trial& trial) {
  wire::KeepGrpcRunning();
  const DaemonProcess server(ThisProgram(),
                             {"grpc-echo", Cat(trial.result_bytes()), PrivateAddress()});
  grpc::GenericStub stub(
      grpc::CreateChannel(server.address().ToString(), grpc::InsecureChannelCredentials()));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  const auto stream = stub.PrepareCall(&context, "/Echo/Echo", &queue);
  stream->StartCall(&queue);
  const bool started = Await(queue);
  std::filesystem::remove(server.address().socket);
  if (!started) Fail(ErrorCode::kUnavailable, "cannot reach the echo server");

  const grpc::Slice operands(trial.operands.data(), trial.operands.size());
  return {trial.Repeat([&] {
    grpc::ByteBuffer answer;
    const double time = Milliseconds([&] {
      stream->Read(&answer, &queue);
      stream->Write(grpc::ByteBuffer(&operands, 1), &queue);
      if (!Await(queue, 2)) Fail(ErrorCode::kUnavailable, "lost the echo server");
    });
    CheckEcho(answer, trial);
    return time;
  })};
}

Versions GrpcVersions() { return {{"grpc", grpc::Version()}}; }

}  // namespace gemm::bench
