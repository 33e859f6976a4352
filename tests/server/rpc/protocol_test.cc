// The daemon as a program with nothing but generated stubs sees it.
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <cstring>
#include <future>
#include <latch>

#include "common/text.h"
#include "gemm/v1/gemm.grpc.pb.h"
#include "proto/wire/messages.h"
#include "proto/wire/runtime.h"
#include "server/device/cpu/cpu_device.h"
#include "server/rpc/server.h"
#include "tests/support/process.h"
#include "tests/support/test_device.h"

namespace gemm::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kF32Rows = "type: ELEMENT_TYPE_F32 layout: LAYOUT_ROW_MAJOR";

template <class Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

std::string Bytes(const std::vector<float>& values) {
  return wire::AsString(std::as_bytes(std::span(values)));
}

std::vector<float> Floats(const std::string& bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
  return values;
}

v1::View F32View(int64_t rows, int64_t cols) {
  return Parse<v1::View>(Cat(kF32Rows, " rows: ", rows, " columns: ", cols));
}

// A column of ones times a row of twos.
v1::MultiplyRequest OuterProduct(int64_t rows, int64_t cols) {
  v1::MultiplyRequest request;
  v1::Product& product = *request.mutable_product();
  *product.mutable_a()->mutable_view() = F32View(rows, 1);
  product.mutable_a()->set_data(Bytes(std::vector<float>(rows, 1)));
  *product.mutable_b()->mutable_view() = F32View(1, cols);
  product.mutable_b()->set_data(Bytes(std::vector<float>(cols, 2)));
  return request;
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

  std::string Multiply(const v1::MultiplyRequest& request) {
    grpc::ClientContext context;
    return Outcome(stub_.Multiply(&context, request, &result_), context);
  }

  std::string Create(std::initializer_list<v1::View> views, const std::string& session = "") {
    v1::CreateMatrixRequest request;
    request.set_session_id(session);
    for (const v1::View& view : views) *request.add_matrices()->mutable_view() = view;
    grpc::ClientContext context;
    return Outcome(stub_.CreateMatrix(&context, request, &created_), context);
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
  v1::Gemm::Stub stub_;
  v1::MultiplyResponse result_;
  v1::CreateMatrixResponse created_;
  std::string read_;
};

auto IsRefusal(const std::string& words) {
  return AllOf(testing::StartsWith("3 REASON_INVALID_ARGUMENT false: "), HasSubstr(words));
}

TEST_F(ProtocolTest, WhatIsLeftOutMeansTheUsualThing) {
  v1::MultiplyRequest request = OuterProduct(1, 2);
  *request.mutable_product()->mutable_c()->mutable_view() = F32View(1, 2);
  request.mutable_product()->mutable_c()->set_data(Bytes({10, 20}));
  ASSERT_EQ(Multiply(request), "");
  EXPECT_THAT(Floats(result_.data()), ElementsAre(12, 22));
  EXPECT_EQ(result_.view().layout(), v1::LAYOUT_ROW_MAJOR);
  EXPECT_EQ(result_.view().columns(), 2);
  EXPECT_GT(result_.timings().computing_ns(), 0);
}

TEST_F(ProtocolTest, InlineOperandsMayHavePadding) {
  v1::MultiplyRequest request = OuterProduct(2, 1);
  v1::Operand& a = *request.mutable_product()->mutable_a();
  a.mutable_view()->set_leading_dimension(3);
  a.mutable_view()->set_offset(1);
  a.set_data(Bytes({0, 5, 0, 0, 7}));
  ASSERT_EQ(Multiply(request), "");
  EXPECT_THAT(Floats(result_.data()), ElementsAre(10, 14));
}

TEST_F(ProtocolTest, BadRequestsAreNamedAndTheDaemonKeepsServing) {
  const std::vector<std::pair<std::string, std::string>> changes = {
      {"a { view { rows: 3 } }", "A: a packed 3x1 f32 matrix has 12 bytes, but its buffer has 8"},
      {"a { view { type: ELEMENT_TYPE_F16 } }", "as f32 or i32 it would fit"},
      {"b { view { leading_dimension: 1 } }", "B: leading dimension is 1"},
      {"b { view { offset: -1 } }", "B: offset is -1"},
      {"a { view { rows: 4611686018427387904 } }", "A: rows is 4611686018427387904"},
      {"a { view { rows: 4294967296 columns: 4294967296 } }", "A: its size overflows"},
      {"a { view { type: 99 } }", "A: type is 99"},
      {"activation: 7", "activation is 7"},
      {"result_layout: 7", "result_layout is 7"},
      {"transpose_a: true", "it would fit with A not transposed"},
      {"beta { real: 2 }", "no C"},
      {"alpha {}", "alpha is present, but has no"},
      {"c { data: 'abcd' }", "C: inline data needs a view"},
      {"c { view { layout: LAYOUT_ROW_MAJOR } }", "C: type is unspecified"},
      {"bias { view { type: ELEMENT_TYPE_F32 } }", "bias: layout is unspecified"},
      {Cat("c { view { ", kF32Rows, " columns: 2 } }"), "C: rows is absent"},
      {"output {}", "the output: '' is not the id of a matrix"},
      {"b { matrix_id: 'a\\nb' }", "B: 'a\\x0ab' is not the id of a matrix"},
  };
  for (const auto& [change, words] : changes) {
    v1::MultiplyRequest request = OuterProduct(2, 2);
    request.mutable_product()->MergeFrom(Parse<v1::Product>(change));
    EXPECT_THAT(Multiply(request), IsRefusal(words)) << change;
  }
  EXPECT_THAT(Multiply({}), IsRefusal("A is missing"));
  EXPECT_EQ(Multiply(OuterProduct(2, 2)), "");
  EXPECT_EQ(BytesInUse(), 0);
}

TEST_F(ProtocolTest, AFieldFromALaterProtocolIsRefused) {
  v1::MultiplyRequest request = OuterProduct(2, 2);
  v1::View* view = request.mutable_product()->mutable_b()->mutable_view();
  v1::View::GetReflection()->MutableUnknownFields(view)->AddVarint(77, 1);
  EXPECT_THAT(Multiply(request), IsRefusal("gemm.v1.View has field number 77"));
}

TEST_F(ProtocolTest, InlineDataEndsWhereAStockClientsLimitDoes) {
  constexpr int64_t kMost = wire::kMaxInlineBytes / sizeof(float);
  ASSERT_EQ(Multiply(OuterProduct(kMost / 2, 2)), "");
  EXPECT_EQ(result_.data().size(), wire::kMaxInlineBytes);

  ASSERT_EQ(Multiply(OuterProduct((kMost / 2) + 1, 2)), "");
  ASSERT_EQ(Read(result_.matrix_id()), "");
  EXPECT_EQ(Floats(read_), std::vector<float>(kMost + 2, 2));

  EXPECT_THAT(Multiply(OuterProduct(kMost, 1)),
              AllOf(HasSubstr("8 REASON_TOO_LARGE false"), HasSubstr("WriteMatrix")));
}

TEST_F(ProtocolTest, ChunksComeInAnyOrderAndOnAnyStream) {
  ASSERT_EQ(Create({F32View(2, 2), F32View(2, 2)}), "");
  const std::string a = created_.matrix_ids(0);
  const std::string d = created_.matrix_ids(1);
  const auto square =
      Parse<v1::MultiplyRequest>(Cat("product { a { matrix_id: '", a, "' } b { matrix_id: '", a,
                                     "' } output { matrix_id: '", d, "' } }"));

  ASSERT_EQ(Write(a, 8, Bytes({3, 4})), "");
  EXPECT_THAT(Multiply(square), AllOf(HasSubstr("9 REASON_NOT_READY"), HasSubstr("8 of its 16")));
  EXPECT_THAT(Read(d), HasSubstr("REASON_NOT_READY"));
  EXPECT_THAT(Write(a, 12, Bytes({1, 2})), IsRefusal("does not lie inside its 16 bytes"));
  ASSERT_EQ(Write(a, 0, Bytes({1, 2})), "");
  ASSERT_EQ(Multiply(square), "");
  EXPECT_EQ(result_.matrix_id(), d);
  EXPECT_THAT(Multiply(square), IsRefusal("filled before"));

  ASSERT_EQ(Read(d, "byte_offset: 4 byte_count: 8"), "");
  EXPECT_THAT(Floats(read_), ElementsAre(10, 15));
  EXPECT_THAT(Read(d, "byte_offset: 12 byte_count: 8"), IsRefusal("8 bytes at offset 12"));
  EXPECT_THAT(Read(d, "byte_offset: -1"), IsRefusal("offset -1"));

  v1::MultiplyRequest retyped = square;
  *retyped.mutable_product()->mutable_a()->mutable_view() = F32View(2, 2);
  retyped.mutable_product()->mutable_a()->mutable_view()->set_type(v1::ELEMENT_TYPE_I32);
  EXPECT_THAT(Multiply(retyped), IsRefusal("A: the view's type is i32"));
}

TEST_F(ProtocolTest, CreatingIsCheckedBeforeAnythingIsAllocated) {
  v1::View padded = F32View(2, 2);
  padded.set_leading_dimension(3);
  EXPECT_THAT(Create({}), IsRefusal("0 matrices"));
  EXPECT_THAT(Create({F32View(2, 2), padded}), IsRefusal("matrix 2: a stored matrix is packed"));
  EXPECT_THAT(Create({F32View(int64_t{1} << 32, int64_t{1} << 32)}), IsRefusal("overflows"));
  EXPECT_THAT(Create({F32View(2, 2), F32View(1 << 24, 1 << 24)}), HasSubstr("REASON_TOO_LARGE"));
  EXPECT_EQ(daemon_.client().Info().host_memory.pooled_bytes, 0);
}

TEST_F(ProtocolTest, ASessionsMatricesGoWhenItsStreamEnds) {
  grpc::ClientContext context;
  const auto stream = stub_.OpenSession(&context, {});
  v1::OpenSessionResponse session;
  ASSERT_TRUE(stream->Read(&session));
  ASSERT_EQ(Create({F32View(100, 100)}, session.session_id()), "");
  EXPECT_GT(BytesInUse(), 0);
  context.TryCancel();
  EXPECT_EQ(stream->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
  EXPECT_THAT(Create({F32View(1, 1)}, session.session_id()), HasSubstr("5 REASON_NOT_FOUND"));
}

TEST_F(ProtocolTest, AMessageThatIsCutShortIsRefusedByEveryCall) {
  const auto* service = v1::View::descriptor()->file()->service(0);
  ASSERT_GT(service->method_count(), 0);
  for (int i = 0; i < service->method_count(); ++i) {
    const auto* method = service->method(i);
    EXPECT_THAT(CallRaw(Cat("/gemm.v1.Gemm/", method->name()), "\x0a\x05xyz"),
                IsRefusal(Cat("not a valid ", method->input_type()->full_name())));
  }
}

TEST_F(ProtocolTest, WhatWouldGrowWhenReadIsRefusedUnread) {
  EXPECT_THAT(
      CallRaw("/gemm.v1.Gemm/CreateMatrix", std::string(wire::kMaxPlainMessageBytes + 1, 0)),
      HasSubstr("REASON_TOO_LARGE"));
  grpc::ClientContext context;
  context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
  EXPECT_EQ(stub_.Multiply(&context, OuterProduct(1000, 1), &result_).error_code(),
            grpc::UNIMPLEMENTED);
}

TEST_F(ProtocolTest, ReflectionListsTheServices) {
  const std::string list_services("\x3a\x00", 2);
  ASSERT_EQ(
      CallRaw("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", list_services), "");
  EXPECT_THAT(read_, AllOf(HasSubstr("gemm.v1.Gemm"), HasSubstr("grpc.health.v1.Health")));
}

class ShortLivedResultsTest : public ProtocolTest {
 protected:
  ShortLivedResultsTest() : ProtocolTest({"--backend", "cpu", "--result-ttl", "50ms"}) {}
};

TEST_F(ShortLivedResultsTest, AResultThatNobodyCollectsExpires) {
  ASSERT_EQ(Multiply(OuterProduct(2000, 2000)), "");
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
  EXPECT_THAT(Read(result_.matrix_id()), HasSubstr("5 REASON_NOT_FOUND false"));
}

class OneJobTest : public ProtocolTest {
 protected:
  OneJobTest() : ProtocolTest({"--backend", "cpu", "--max-jobs", "1"}) {}
};

TEST_F(OneJobTest, AFullQueueRefusesAndAnAbandonedCallCancelsItsJob) {
  // Overlapping views of 2 MiB ask for hours of work.
  v1::MultiplyRequest endless;
  v1::Operand& a = *endless.mutable_product()->mutable_a();
  *a.mutable_view() = Parse<v1::View>(
      "type: ELEMENT_TYPE_I8 layout: LAYOUT_ROW_MAJOR rows: 1 columns: 1000000 batch: 1000000 "
      "batch_stride: 1");
  a.set_data(std::string(2'000'000, 1));
  *endless.mutable_product()->mutable_b() = a;
  endless.mutable_product()->set_transpose_b(true);
  endless.mutable_product()->set_result_type(v1::ELEMENT_TYPE_F32);
  v1::View result = F32View(1, 1);
  result.set_batch(1'000'000);
  ASSERT_EQ(Create({result}), "");
  endless.mutable_product()->mutable_output()->set_matrix_id(created_.matrix_ids(0));
  const int64_t before = BytesInUse();

  grpc::ClientContext context;
  v1::MultiplyResponse unused;
  auto abandoned = std::async([&] { return stub_.Multiply(&context, endless, &unused); });
  EXPECT_TRUE(Eventually([&] { return Read(created_.matrix_ids(0)).ends_with("being computed"); }));
  EXPECT_THAT(Multiply(OuterProduct(1, 1)), HasSubstr("8 REASON_OVERLOADED true"));
  context.TryCancel();
  EXPECT_EQ(abandoned.get().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return daemon_.client().Info().jobs == 0; }));
  EXPECT_EQ(BytesInUse(), before);
  EXPECT_THAT(Read(created_.matrix_ids(0)), HasSubstr("REASON_DEPENDENCY_FAILED false"));
  EXPECT_THAT(Multiply(endless), IsRefusal("used up by a product that failed"));
  EXPECT_EQ(Multiply(OuterProduct(1, 1)), "");
}

TEST(SlowAllocation, HoldsUpNoSmallProductAndIsUndoneIfItsCallIsAbandoned) {
  constexpr int kCalls = 4;
  std::latch allocating(kCalls);
  std::latch go_on(1);
  std::atomic<int> allocations = 0;
  auto device = std::make_unique<TestDevice>(OpenCpuDevice(1), CpuTraits());
  device->BeforeAllocating([&] {
    if (allocations++ >= kCalls) return;
    allocating.count_down();
    go_on.wait();
  });
  Backend backend;
  backend.devices.push_back(std::move(device));
  Store store(backend.devices, {kGiB, {kGiB}});
  Catalog catalog(std::chrono::hours(1));
  Scheduler scheduler(backend.devices, store, 8);
  Frontend frontend(backend, store, catalog, scheduler, 100 * kKiB);
  const TemporaryFolder folder;
  const Listener listener(Address::Parse("unix:" + folder / "s"), false);
  const RpcServer server({&listener, 1}, frontend);
  v1::Gemm::Stub stub(
      grpc::CreateChannel("unix:" + folder / "s", grpc::InsecureChannelCredentials()));

  v1::CreateMatrixRequest request;
  *request.add_matrices()->mutable_view() = F32View(2000, 2000);
  std::array<grpc::ClientContext, kCalls> contexts;
  std::array<std::future<grpc::Status>, kCalls> calls;
  for (int i = 0; i < kCalls; ++i) {
    calls[i] = std::async([&, i] {
      v1::CreateMatrixResponse response;
      return stub.CreateMatrix(&contexts[i], request, &response);
    });
  }
  allocating.wait();
  for (grpc::ClientContext& context : contexts) context.TryCancel();
  for (auto& call : calls) EXPECT_EQ(call.get().error_code(), grpc::CANCELLED);

  // It follows the cancellations on one connection, so by its answer they have arrived.
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
  v1::MultiplyResponse product;
  EXPECT_TRUE(stub.Multiply(&context, OuterProduct(1, 1), &product).ok());
  EXPECT_GT(store.host_info().used_bytes, 0);

  // Products with large results must wait for an allocator, and only one's operands may.
  const auto multiply = [&] {
    grpc::ClientContext own;
    v1::MultiplyResponse large;
    const grpc::Status status = stub.Multiply(&own, OuterProduct(20'000, 100), &large);
    catalog.Delete("anonymous", large.matrix_id());
    return status.error_code();
  };
  std::atomic<int> refused = 0;
  {
    const auto count_refusal = [&] { refused += multiply() == grpc::RESOURCE_EXHAUSTED ? 1 : 0; };
    const std::array<std::jthread, 2> callers = {std::jthread(count_refusal),
                                                 std::jthread(count_refusal)};
    EXPECT_TRUE(Eventually([&] { return refused > 0; }));
    go_on.count_down();
  }
  EXPECT_EQ(refused, 1);
  EXPECT_EQ(multiply(), grpc::OK);
  EXPECT_TRUE(Eventually([&] { return store.host_info().used_bytes == 0; }));
}

}  // namespace
}  // namespace gemm::test
