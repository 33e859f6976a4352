// The daemon as a program with nothing but generated stubs sees it.
#pragma once

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <string>
#include <vector>

#include "common/base/text.h"
#include "gemm/v1/gemm.grpc.pb.h"
#include "proto/wire/messages.h"
#include "proto/wire/runtime.h"
#include "tests/support/process.h"

namespace gemm::test {

using Stub = v1::Gemm::Stub;

inline constexpr std::string_view kF32Rows = "type: ELEMENT_TYPE_F32 layout: LAYOUT_ROW_MAJOR";

template <class Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

inline std::string Bytes(const std::vector<float>& values) {
  return wire::AsString(std::as_bytes(std::span(values)));
}

inline std::vector<float> Floats(const std::string& bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
  return values;
}

inline v1::View F32View(int64_t rows, int64_t cols) {
  return Parse<v1::View>(Cat(kF32Rows, " rows: ", rows, " columns: ", cols));
}

// A column of ones times a row of twos.
inline v1::MultiplyRequest OuterProduct(int64_t rows, int64_t cols) {
  v1::MultiplyRequest request;
  v1::Product& product = *request.mutable_product();
  *product.mutable_a()->mutable_view() = F32View(rows, 1);
  product.mutable_a()->set_data(Bytes(std::vector<float>(rows, 1)));
  *product.mutable_b()->mutable_view() = F32View(1, cols);
  product.mutable_b()->set_data(Bytes(std::vector<float>(cols, 2)));
  return request;
}

// Overlapping views of 2 MiB ask for hours of work. The result is a million 1x1 f32 matrices.
inline v1::MultiplyRequest EndlessProduct() {
  v1::MultiplyRequest request;
  v1::Product& product = *request.mutable_product();
  *product.mutable_a()->mutable_view() = Parse<v1::View>(
      "type: ELEMENT_TYPE_I8 layout: LAYOUT_ROW_MAJOR rows: 1 columns: 1000000 batch: 1000000 "
      "batch_stride: 1");
  product.mutable_a()->set_data(std::string(2'000'000, 1));
  *product.mutable_b() = product.a();
  product.set_transpose_b(true);
  product.set_result_type(v1::ELEMENT_TYPE_F32);
  return request;
}

// A stored column of f32, doubled.
inline v1::MultiplyRequest Twice(const std::string& matrix_id) {
  v1::MultiplyRequest request = OuterProduct(1, 1);
  *request.mutable_product()->mutable_a() = Parse<v1::Operand>(Cat("matrix_id: '", matrix_id, "'"));
  return request;
}

// The same request, with `changes` made to its product.
inline v1::MultiplyRequest With(v1::MultiplyRequest request, const std::string& changes) {
  request.mutable_product()->MergeFrom(Parse<v1::Product>(changes));
  return request;
}

inline v1::SubmitJobRequest AsJob(const v1::MultiplyRequest& request) {
  v1::SubmitJobRequest job;
  *job.mutable_product() = request.product();
  job.set_session_id(request.session_id());
  return job;
}

class ProtocolTest : public testing::Test {
 protected:
  explicit ProtocolTest(const std::vector<std::string>& arguments = {"--backend", "cpu"})
      : daemon_(arguments),
        channel_(grpc::CreateChannel(daemon_.address(), grpc::InsecureChannelCredentials())),
        stub_(channel_) {
    wire::KeepGrpcRunning();
  }

  // "" for success, and otherwise "CODE REASON RETRYABLE: message".
  static std::string Outcome(const grpc::Status& status, const grpc::ClientContext& context) {
    if (status.ok()) return "";
    std::string text = Cat(static_cast<int>(status.error_code()));
    for (const char* key : {"gemm-reason", "gemm-retryable"}) {
      const auto& trailers = context.GetServerTrailingMetadata();
      if (const auto found = trailers.find(key); found != trailers.end()) {
        text += " " + std::string(found->second.data(), found->second.size());
      }
    }
    return text + ": " + status.error_message();
  }

  template <class Request, class Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

  template <class Request, class Response>
  std::string Call(Method<Request, Response> method, const Request& request, Response& response) {
    grpc::ClientContext context;
    return Outcome((stub_.*method)(&context, request, &response), context);
  }

  // The answer to a request in text format, which must succeed.
  template <class Request, class Response, class... Parts>
  Response Ask(Method<Request, Response> method, const Parts&... text) {
    Response response;
    EXPECT_EQ(Call(method, Parse<Request>(Cat(text...)), response), "") << Cat(text...);
    return response;
  }

  // The outcome of such a request.
  template <class Request, class Response, class... Parts>
  std::string Try(Method<Request, Response> method, const Parts&... text) {
    Response response;
    return Call(method, Parse<Request>(Cat(text...)), response);
  }

  std::string Multiply(const v1::MultiplyRequest& request) {
    return Call(&Stub::Multiply, request, result_);
  }

  std::string Create(std::initializer_list<v1::View> views, const std::string& session = "") {
    v1::CreateMatrixRequest request;
    request.set_session_id(session);
    for (const v1::View& view : views) *request.add_matrices()->mutable_view() = view;
    return Call(&Stub::CreateMatrix, request, created_);
  }

  std::string Write(const std::string& id, int64_t offset, const std::string& data) {
    grpc::ClientContext context;
    v1::WriteMatrixResponse response;
    const auto stream = stub_.WriteMatrix(&context, &response);
    v1::WriteMatrixRequest chunk;
    chunk.set_matrix_id(id);
    chunk.set_byte_offset(offset);
    chunk.set_data(data);
    stream->WriteLast(chunk, {});
    return Outcome(stream->Finish(), context);
  }

  std::string Read(const std::string& id, const std::string& range = "") {
    auto request = Parse<v1::ReadMatrixRequest>(range);
    request.set_matrix_id(id);
    grpc::ClientContext context;
    const auto stream = stub_.ReadMatrix(&context, request);
    read_.clear();
    for (v1::ReadMatrixResponse chunk; stream->Read(&chunk);) read_ += chunk.data();
    return Outcome(stream->Finish(), context);
  }

  // Sends one message of any bytes to any method, and leaves the answer in read_.
  std::string CallRaw(const std::string& method, const std::string& message) {
    grpc::ClientContext context;
    const grpc::Slice slice(message);
    const grpc::ByteBuffer request(&slice, 1);
    grpc::CompletionQueue queue;
    const auto call =
        grpc::GenericStub(channel_).PrepareUnaryCall(&context, method, request, &queue);
    grpc::ByteBuffer response;
    grpc::Status status;
    call->StartCall();
    call->Finish(&response, &status, nullptr);
    void* tag = nullptr;
    bool ok = false;
    EXPECT_TRUE(queue.Next(&tag, &ok));
    if (grpc::Slice bytes; response.DumpToSingleSlice(&bytes).ok()) {
      read_.assign(bytes.begin(), bytes.end());
    }
    return Outcome(status, context);
  }

  int64_t BytesInUse() { return daemon_.client().Info().host_memory.used_bytes; }

  TestDaemon daemon_;
  std::shared_ptr<grpc::Channel> channel_;
  Stub stub_;
  v1::MultiplyResponse result_;
  v1::CreateMatrixResponse created_;
  std::string read_;
};

inline auto IsRefusal(const std::string& words) {
  return testing::AllOf(testing::StartsWith("3 REASON_INVALID_ARGUMENT false: "),
                        testing::HasSubstr(words));
}

}  // namespace gemm::test
