// Blocking products, matrices and sessions, through generated stubs.
#include "tests/server/rpc/protocol_test.h"

#include <future>
#include <latch>

#include "server/device/cpu/cpu_device.h"
#include "server/rpc/server.h"
#include "tests/support/test_device.h"

namespace gemm::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// A stream that holds a session open until it is broken.
class SessionStream {
 public:
  SessionStream(Stub& stub, const std::string& request)
      : stream_(stub.OpenSession(&context_, Parse<v1::OpenSessionRequest>(request))) {
    stream_->Read(&opened_);
  }

  // Empty if it was refused.
  const std::string& id() const { return opened_.session_id(); }

  grpc::StatusCode Break() {
    if (!id().empty()) context_.TryCancel();
    return stream_->Finish().error_code();
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<v1::OpenSessionResponse>> stream_;
  v1::OpenSessionResponse opened_;
};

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

TEST_F(ProtocolTest, AScaleIsANumberOrAMatrix) {
  v1::MultiplyRequest request = With(OuterProduct(2, 2), "scale_a { number { real: 0.25 } }");
  v1::Operand& scale = *request.mutable_product()->mutable_scale_b()->mutable_matrix();
  *scale.mutable_view() = F32View(2, 1);
  scale.set_data(Bytes({2048, -2048}));
  ASSERT_EQ(Multiply(request), "");
  EXPECT_THAT(Floats(result_.data()), ElementsAre(1024, -1024, 1024, -1024));
  for (const char* activation : {"SILU", "GELU_ERF"}) {
    ASSERT_EQ(Multiply(With(request, Cat("activation: ACTIVATION_", activation))), "");
    EXPECT_THAT(Floats(result_.data()), ElementsAre(1024, 0, 1024, 0));
  }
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
      {"scale_a {}", "scale_a is present, but has neither"},
      {"scale_b { number {} }", "scale_b is present, but has no"},
      {"scale_b { number { complex { imaginary: 1 } } }", "scale_b has the imaginary part 1"},
      {Cat("scale_a { matrix { data: 'abcdabcdabcd' view { ", kF32Rows,
           " rows: 3 columns: 1 } } }"),
       "scale_a is 3x1"},
      {"c { data: 'abcd' }", "C: inline data needs a view"},
      {"c { view { layout: LAYOUT_ROW_MAJOR } }", "C: type is unspecified"},
      {"bias { view { type: ELEMENT_TYPE_F32 } }", "bias: layout is unspecified"},
      {Cat("c { view { ", kF32Rows, " columns: 2 } }"), "C: rows is absent"},
      {"output { name: 'a b' }", "'a b'"},
      {"output { keep: true array_shape { extents: 5 } }", "shape"},
      {"priority: 9", "priority is 9"},
      {"timeout_ns: -1", "timeout"},
      {"b { matrix_id: 'a\\nb' }", "B: 'a\\x0ab' is not the id of a matrix"},
  };
  for (const auto& [change, words] : changes) {
    const v1::MultiplyRequest request = With(OuterProduct(2, 2), change);
    EXPECT_THAT(Multiply(request), IsRefusal(words)) << change;
    v1::SubmitJobResponse unused;
    EXPECT_THAT(Call(&Stub::SubmitJob, AsJob(request), unused), IsRefusal(words)) << change;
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
  const std::string column = Cat("view { ", kF32Rows, " rows: 2 columns: 1 leading_dimension: ");
  ASSERT_EQ(Read(d, column + "2 offset: 1 }"), "");
  EXPECT_THAT(Floats(read_), ElementsAre(10, 22));
  EXPECT_THAT(Read(d, column + "2 } byte_offset: 2"), IsRefusal("not whole f32 elements"));
  EXPECT_THAT(Read(d, column + "4 }"), IsRefusal("the view: "));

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

TEST_F(ProtocolTest, ATransferResumesFromWhatIsMissing) {
  ASSERT_EQ(Create({F32View(4, 1)}), "");
  const std::string id = created_.matrix_ids(0);
  const auto missing = [&] {
    const auto answer = Ask(&Stub::GetMatrix, "matrix_id: '", id, "'");
    std::string ranges = answer.matrix().ready() ? "ready" : "";
    for (const auto& range : answer.missing()) {
      ranges += Cat("[", range.byte_offset(), " +", range.byte_count(), "]");
    }
    return ranges;
  };
  EXPECT_EQ(missing(), "[0 +16]");

  grpc::ClientContext context;
  v1::WriteMatrixResponse unused;
  const auto stream = stub_.WriteMatrix(&context, &unused);
  auto chunk = Parse<v1::WriteMatrixRequest>(Cat("matrix_id: '", id, "' byte_offset: 4"));
  chunk.set_data(Bytes({2}));
  ASSERT_TRUE(stream->Write(chunk));
  EXPECT_TRUE(Eventually([&] { return missing() != "[0 +16]"; }));
  context.TryCancel();
  EXPECT_EQ(stream->Finish().error_code(), grpc::CANCELLED);
  EXPECT_EQ(missing(), "[0 +4][8 +8]");

  EXPECT_THAT(Write(id, 0, Bytes({1, 9})), IsRefusal(""));
  EXPECT_EQ(missing(), "[0 +4][8 +8]");
  EXPECT_EQ(Write(id, 0, Bytes({1, 2, 3})), "");
  EXPECT_EQ(missing(), "[12 +4]");
  EXPECT_EQ(Write(id, 12, Bytes({4})), "");
  EXPECT_EQ(missing(), "ready");

  // A writer that never saw the answer sends its last chunk again.
  EXPECT_EQ(Write(id, 12, Bytes({4})), "");
  EXPECT_THAT(Write(id, 12, Bytes({5})), IsRefusal(""));
  ASSERT_EQ(Read(id), "");
  EXPECT_THAT(Floats(read_), ElementsAre(1, 2, 3, 4));
}

TEST_F(ProtocolTest, ANamePassesToAMatrixWithItsLastByte) {
  const auto create = [&] {
    return Ask(&Stub::CreateMatrix, "matrices { name: 'w' array_shape { extents: 2 } view { ",
               kF32Rows, " rows: 2 columns: 1 } }")
        .matrix_ids(0);
  };
  const std::string first = create();
  EXPECT_THAT(Read("@w"), HasSubstr("5 REASON_NOT_FOUND false"));
  ASSERT_EQ(Write(first, 0, Bytes({1, 2})), "");
  const std::string second = create();
  ASSERT_EQ(Write(second, 0, Bytes({3})), "");
  ASSERT_EQ(Multiply(Twice("@w")), "");
  EXPECT_THAT(Floats(result_.data()), ElementsAre(2, 4));

  ASSERT_EQ(Write(second, 4, Bytes({4})), "");
  EXPECT_EQ(Ask(&Stub::DeleteMatrix, "matrix_ids: ['", first, "', '", second, "']").deleted(), 2);
  ASSERT_EQ(Multiply(Twice("@w")), "");
  EXPECT_THAT(Floats(result_.data()), ElementsAre(6, 8));
  const v1::MatrixInfo info = Ask(&Stub::GetMatrix, "matrix_id: '@w'").matrix();
  EXPECT_EQ(info.name(), "w");
  EXPECT_EQ(info.bytes(), 8);
  EXPECT_THAT(info.array_shape().extents(), ElementsAre(2));

  EXPECT_EQ(Ask(&Stub::DeleteMatrix, "matrix_ids: ['@w', '@w', '@other']").deleted(), 1);
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(ProtocolTest, NamesAreListedInOrderAPageAtATime) {
  for (const char* name : {"c", "a", "b", "a"}) {
    ASSERT_EQ(Multiply(With(OuterProduct(1, 1), Cat("output { name: '", name, "' }"))), "");
    EXPECT_EQ(result_.matrix_id(), Cat("@", name));
  }
  const auto named = [](const char* name) {
    return testing::Property(&v1::MatrixInfo::name, name);
  };
  const auto first = Ask(&Stub::ListMatrices, "page_size: 2");
  EXPECT_THAT(first.matrices(), ElementsAre(named("a"), named("b")));
  const auto last = Ask(&Stub::ListMatrices, "page_token: '", first.next_page_token(), "'");
  EXPECT_THAT(last.matrices(), ElementsAre(named("c")));
  EXPECT_EQ(last.next_page_token(), "");
  EXPECT_THAT(Try(&Stub::ListMatrices, "page_size: -1"), IsRefusal("-1"));
  EXPECT_THAT(Try(&Stub::GetMatrix, "matrix_id: '@a/b c'"), IsRefusal("'b c' is not a name"));
}

TEST_F(ProtocolTest, ASessionsMatricesGoWhenItsStreamEnds) {
  SessionStream session(stub_, "");
  ASSERT_EQ(Create({F32View(100, 100)}, session.id()), "");
  v1::MultiplyRequest kept = With(OuterProduct(2, 1), "output { keep: true }");
  kept.set_session_id(session.id());
  ASSERT_EQ(Multiply(kept), "");
  EXPECT_EQ(Read(result_.matrix_id()), "");
  EXPECT_EQ(session.Break(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
  EXPECT_THAT(Create({F32View(1, 1)}, session.id()), HasSubstr("5 REASON_NOT_FOUND"));
}

TEST_F(ProtocolTest, ASessionsOwnIdKeepsAMatrixWhoseNameIsDeleted) {
  SessionStream session(stub_, "");
  ASSERT_EQ(Multiply(With(OuterProduct(2, 1), "output { name: 'w' }")), "");
  const std::string id =
      Ask(&Stub::GetMatrix, "matrix_id: '@w' session_id: '", session.id(), "'").matrix_id();
  EXPECT_EQ(Ask(&Stub::DeleteMatrix, "matrix_ids: '@w'").deleted(), 1);
  ASSERT_EQ(Read(id), "");
  EXPECT_THAT(Floats(read_), ElementsAre(2, 2));
  session.Break();
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(ProtocolTest, ALingeringSessionIsResumedWithItsMatrices) {
  SessionStream first(stub_, "linger_ns: 60000000000");
  ASSERT_EQ(Create({F32View(1, 1)}, first.id()), "");
  first.Break();
  EXPECT_EQ(Write(created_.matrix_ids(0), 0, Bytes({7})), "");

  SessionStream second(stub_, Cat("session_id: '", first.id(), "' linger_ns: 1000000"));
  EXPECT_EQ(second.id(), first.id());
  EXPECT_EQ(Read(created_.matrix_ids(0)), "");
  second.Break();
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
  EXPECT_EQ(SessionStream(stub_, "linger_ns: 60000000001").Break(), grpc::INVALID_ARGUMENT);
  EXPECT_EQ(SessionStream(stub_, Cat("session_id: '", first.id(), "'")).Break(), grpc::NOT_FOUND);
}

TEST_F(ProtocolTest, ASessionLastsUntilItsLastStreamEnds) {
  SessionStream first(stub_, "");
  SessionStream second(stub_, Cat("session_id: '", first.id(), "'"));
  first.Break();
  EXPECT_EQ(Create({F32View(1, 1)}, first.id()), "");
  EXPECT_GT(BytesInUse(), 0);
  second.Break();
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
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

TEST_F(ShortLivedResultsTest, AJobExpiresWithItsRequestIdButItsNameStays) {
  v1::SubmitJobRequest request = AsJob(With(OuterProduct(1, 1), "output { name: 'w' }"));
  request.set_request_id("once");
  v1::SubmitJobResponse first;
  ASSERT_EQ(Call(&Stub::SubmitJob, request, first), "");
  EXPECT_TRUE(Eventually([&] { return Ask(&Stub::ListJobs, "").jobs().empty(); }));
  EXPECT_THAT(Try(&Stub::GetJob, "job_id: '", first.job().id(), "'"),
              HasSubstr("5 REASON_EXPIRED false"));
  EXPECT_EQ(Read("@w"), "");

  v1::SubmitJobResponse second;
  ASSERT_EQ(Call(&Stub::SubmitJob, request, second), "");
  EXPECT_NE(second.job().id(), first.job().id());
}

class OneJobTest : public ProtocolTest {
 protected:
  OneJobTest() : ProtocolTest({"--backend", "cpu", "--max-jobs", "1"}) {}
};

TEST_F(OneJobTest, AFullQueueRefusesAndAnAbandonedCallCancelsItsJob) {
  v1::MultiplyRequest endless = EndlessProduct();
  v1::View result = F32View(1, 1);
  result.set_batch(1'000'000);
  ASSERT_EQ(Create({result}), "");
  endless.mutable_product()->mutable_output()->set_matrix_id(created_.matrix_ids(0));
  const int64_t before = BytesInUse();

  grpc::ClientContext context;
  v1::MultiplyResponse unused;
  auto abandoned = std::async([&] { return stub_.Multiply(&context, endless, &unused); });
  EXPECT_TRUE(Eventually([&] { return daemon_.client().Info().jobs == 1; }));
  EXPECT_THAT(Multiply(OuterProduct(1, 1)), HasSubstr("8 REASON_OVERLOADED true"));
  context.TryCancel();
  EXPECT_EQ(abandoned.get().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return daemon_.client().Info().jobs == 0; }));
  // A job that is cancelled while its operands are being copied in leaves them to that task.
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == before; })) << BytesInUse();
  EXPECT_THAT(Read(created_.matrix_ids(0)), HasSubstr("REASON_DEPENDENCY_FAILED false"));
  EXPECT_THAT(Multiply(endless),
              testing::AllOf(testing::StartsWith("9 REASON_OUTPUT_USED_UP false: "),
                             testing::HasSubstr("used up by a product that failed")));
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
  SteadyClock clock;
  // Only pinned memory comes from the device's allocator.
  const StoreOptions budgets{.host_bytes = kGiB, .device_bytes = {kGiB}, .most_pinned_bytes = kGiB};
  Frontend frontend(backend, clock,
                    {.budgets = budgets, .max_jobs = 8, .most_arriving = 100 * kKiB});
  const TemporaryFolder folder;
  const Listener listener(Address::Parse("unix:" + folder / "s"));
  const Gate gate;
  const RpcServer server({&listener, 1}, gate, frontend);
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
  EXPECT_GT(frontend.Info().host_memory.used_bytes, 0);

  // Products with large results must wait for an allocator, and only one's operands may.
  const auto multiply = [&] {
    grpc::ClientContext own;
    v1::MultiplyResponse large;
    const grpc::Status status = stub.Multiply(&own, OuterProduct(20'000, 100), &large);
    frontend.Delete(CallerOfUid(geteuid()), large.matrix_id());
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
  EXPECT_TRUE(Eventually([&] { return frontend.Info().host_memory.used_bytes == 0; }));
}

}  // namespace
}  // namespace gemm::test
