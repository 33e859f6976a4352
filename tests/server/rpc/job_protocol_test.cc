// Jobs and MultiplyStream, through generated stubs.
#include <map>
#include <thread>

#include "tests/server/rpc/protocol_test.h"

namespace gemm::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class JobProtocolTest : public ProtocolTest {
 protected:
  std::string Submit(const v1::MultiplyRequest& product, const std::string& request_id = "") {
    v1::SubmitJobRequest request = AsJob(product);
    request.set_request_id(request_id);
    v1::SubmitJobResponse response;
    EXPECT_EQ(Call(&Stub::SubmitJob, request, response), "");
    return response.job().id();
  }

  v1::Job Get(const std::string& id) { return Ask(&Stub::GetJob, "job_id: '", id, "'").job(); }
  v1::Job Cancel(const std::string& id) {
    return Ask(&Stub::CancelJob, "job_id: '", id, "'").job();
  }
  v1::WaitJobResponse Wait(const std::string& id, const std::string& fields = "with_result: true") {
    return Ask(&Stub::WaitJob, "job_id: '", id, "' ", fields);
  }

  int64_t Unfinished() { return daemon_.client().Info().jobs; }
};

TEST_F(JobProtocolTest, AJobIsCollectedAnyNumberOfTimesUntilItsResultIsDeleted) {
  const std::string id =
      Submit(With(OuterProduct(2, 1),
                  "priority: PRIORITY_HIGH output { keep: true array_shape { extents: 2 } }"));
  EXPECT_FALSE(Wait(id, "").has_data());
  EXPECT_THAT(Floats(Wait(id).data()), ElementsAre(2, 2));
  ASSERT_EQ(Read(id), "");
  EXPECT_THAT(Floats(read_), ElementsAre(2, 2));

  const v1::Job job = Get(id);
  EXPECT_EQ(job.id(), id);
  EXPECT_EQ(job.state(), v1::JOB_STATE_SUCCEEDED);
  EXPECT_EQ(job.priority(), v1::PRIORITY_HIGH);
  EXPECT_EQ(job.view().rows(), 2);
  EXPECT_THAT(job.array_shape().extents(), ElementsAre(2));
  EXPECT_FALSE(job.has_failure());
  EXPECT_GT(job.timings().computing_ns(), 0);
  EXPECT_GT(job.submitted_unix_ns(), 0);
  EXPECT_EQ(Cancel(id).state(), v1::JOB_STATE_SUCCEEDED);

  EXPECT_EQ(Ask(&Stub::DeleteMatrix, "matrix_ids: '", id, "'").deleted(), 1);
  EXPECT_THAT(Read(id), HasSubstr("5 REASON_NOT_FOUND false"));
  EXPECT_THAT(Try(&Stub::WaitJob, "job_id: '", id, "' with_result: true"), HasSubstr("deleted"));
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(JobProtocolTest, ALargeResultIsLeftForReadMatrixWhichWaitsForIt) {
  constexpr int64_t kRows = (wire::kMaxInlineBytes / sizeof(float) / 2) + 1;
  const std::string id = Submit(OuterProduct(kRows, 2));
  ASSERT_EQ(Read(id), "");
  EXPECT_EQ(Floats(read_), std::vector<float>(2 * kRows, 2));
  EXPECT_FALSE(Wait(id).has_data());
}

TEST_F(JobProtocolTest, AWaitThatRunsOutOrIsAbandonedLeavesTheJobAlone) {
  const std::string id = Submit(EndlessProduct());
  EXPECT_TRUE(Eventually([&] { return Get(id).state() == v1::JOB_STATE_RUNNING; }));
  EXPECT_EQ(Wait(id, "timeout_ns: 0").job().state(), v1::JOB_STATE_RUNNING);
  EXPECT_FALSE(Wait(id, "timeout_ns: 1000000 with_result: true").has_data());

  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(20));
  v1::WaitJobResponse unused;
  const auto request = Parse<v1::WaitJobRequest>(Cat("job_id: '", id, "'"));
  EXPECT_FALSE(stub_.WaitJob(&context, request, &unused).ok());
  EXPECT_EQ(Get(id).state(), v1::JOB_STATE_RUNNING);

  const v1::Job cancelled = Cancel(id);
  EXPECT_EQ(cancelled.state(), v1::JOB_STATE_CANCELLED);
  EXPECT_EQ(cancelled.failure().code(), grpc::CANCELLED);
  EXPECT_EQ(cancelled.failure().reason(), v1::REASON_CANCELLED);
  EXPECT_EQ(Wait(id).job().state(), v1::JOB_STATE_CANCELLED);
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(JobProtocolTest, AQueuedJobEndsByItsDeadlineByCancellingOrWithWhatItWaitsFor) {
  const std::string endless = Submit(EndlessProduct());
  const std::string late = Submit(With(Twice(endless), "timeout_ns: 1000000"));
  const std::string unwanted = Submit(Twice(endless));
  const std::string patient = Submit(Twice(endless));

  EXPECT_EQ(Wait(late).job().state(), v1::JOB_STATE_FAILED);
  EXPECT_EQ(Get(late).failure().reason(), v1::REASON_DEADLINE_EXCEEDED);
  EXPECT_EQ(Cancel(unwanted).state(), v1::JOB_STATE_CANCELLED);
  EXPECT_EQ(Get(patient).state(), v1::JOB_STATE_QUEUED);
  Cancel(endless);
  EXPECT_EQ(Wait(patient).job().failure().reason(), v1::REASON_DEPENDENCY_FAILED);
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(JobProtocolTest, ANameMeansAnUnfinishedResultAndGoesBackIfItsJobFails) {
  const std::string output = "output { name: 'w' }";
  Submit(With(OuterProduct(1, 1), output));
  const std::string second = Submit(With(Twice("@w"), output));
  EXPECT_EQ(Get(second).name(), "w");

  const std::string endless = Submit(With(EndlessProduct(), output));
  EXPECT_FALSE(Ask(&Stub::GetMatrix, "matrix_id: '@w'").matrix().ready());
  const std::string user = Submit(Twice("@w"));
  Cancel(endless);
  EXPECT_EQ(Wait(user).job().failure().reason(), v1::REASON_DEPENDENCY_FAILED);
  ASSERT_EQ(Read("@w"), "");
  EXPECT_THAT(Floats(read_), ElementsAre(4));
}

TEST_F(JobProtocolTest, ARepeatedRequestIdGivesTheSameJob) {
  const std::string id = Submit(OuterProduct(2, 1), "first");
  EXPECT_EQ(Submit(OuterProduct(2, 1), "first"), id);
  Wait(id);
  EXPECT_EQ(Submit(OuterProduct(2, 1), "first"), id);
  EXPECT_NE(Submit(OuterProduct(2, 1), "second"), id);
  EXPECT_EQ(Ask(&Stub::ListJobs, "").jobs_size(), 2);

  v1::SubmitJobRequest other = AsJob(OuterProduct(3, 1));
  v1::SubmitJobResponse unused;
  for (const std::string& request_id : {Cat("first"), Cat("a\nb"), std::string(256, 'x')}) {
    other.set_request_id(request_id);
    EXPECT_THAT(Call(&Stub::SubmitJob, other, unused), IsRefusal("request")) << request_id;
  }
}

TEST_F(JobProtocolTest, JobsAreListedOldestFirstAPageAtATime) {
  std::vector<std::string> submitted(12);
  for (std::string& id : submitted) id = Submit(OuterProduct(1, 1));
  std::vector<std::string> listed;
  std::vector<int> sizes;
  std::string token;
  do {
    const auto page = Ask(&Stub::ListJobs, "page_size: 5 page_token: '", token, "'");
    for (const v1::Job& job : page.jobs()) listed.push_back(job.id());
    sizes.push_back(page.jobs_size());
    token = page.next_page_token();
  } while (!token.empty() && sizes.size() < submitted.size());
  EXPECT_EQ(listed, submitted);
  EXPECT_THAT(sizes, ElementsAre(5, 5, 2));
}

TEST_F(JobProtocolTest, BadValuesAreNamed) {
  const std::string id = Submit(OuterProduct(1, 1));
  EXPECT_THAT(Try(&Stub::GetJob, ""), IsRefusal("'' is not the id of a job"));
  EXPECT_THAT(Try(&Stub::CancelJob, "job_id: '@w'"), IsRefusal("'@w' is not the id of a job"));
  EXPECT_THAT(Try(&Stub::WaitJob, "job_id: '", id, "' timeout_ns: -1"), IsRefusal("timeout"));
  EXPECT_THAT(Try(&Stub::ListJobs, "page_size: -1"), IsRefusal("-1"));
  EXPECT_THAT(Try(&Stub::ListJobs, "page_token: 'what'"), IsRefusal("'what'"));
  EXPECT_THAT(Try(&Stub::GetJob, "job_id: '", id, "999'"), HasSubstr("5 REASON_NOT_FOUND false"));
  EXPECT_THAT(Write(id, 0, Bytes({1})), IsRefusal(""));
}

TEST_F(JobProtocolTest, TheLongestTimeoutsMeanNoLimit) {
  const std::string longest = Cat("timeout_ns: ", INT64_MAX);
  const std::string id = Submit(With(OuterProduct(1, 1), longest));
  EXPECT_EQ(Wait(id, longest).job().state(), v1::JOB_STATE_SUCCEEDED);
}

TEST_F(JobProtocolTest, AnIdFromAnotherDaemonSaysThatTheServerRestarted) {
  const TestDaemon earlier;
  const std::vector<float> one = {1};
  const std::string id = earlier.client().Submit(RowMajor(one, 1, 1), RowMajor(one, 1, 1)).id();
  const auto restarted = HasSubstr("5 REASON_SERVER_RESTARTED false");
  EXPECT_THAT(Try(&Stub::WaitJob, "job_id: '", id, "'"), restarted);
  EXPECT_THAT(Multiply(Twice(id)), restarted);
}

class StreamTest : public JobProtocolTest {
 protected:
  using Answers = std::map<uint64_t, v1::MultiplyStreamResponse>;

  void Send(uint64_t tag, const std::string& call) {
    EXPECT_TRUE(stream_->Write(Parse<v1::MultiplyStreamRequest>(Cat("tag: ", tag, " ", call))));
  }
  void Send(uint64_t tag, const v1::MultiplyRequest& call) {
    v1::MultiplyStreamRequest request;
    request.set_tag(tag);
    *request.mutable_multiply() = call;
    EXPECT_TRUE(stream_->Write(request));
  }
  void Send(uint64_t tag, const v1::SubmitJobRequest& call) {
    v1::MultiplyStreamRequest request;
    request.set_tag(tag);
    *request.mutable_submit_job() = call;
    EXPECT_TRUE(stream_->Write(request));
  }

  v1::MultiplyStreamResponse Next() {
    v1::MultiplyStreamResponse answer;
    EXPECT_TRUE(stream_->Read(&answer));
    return answer;
  }

  // All that come until the stream ends.
  Answers Rest() {
    Answers answers;
    for (v1::MultiplyStreamResponse answer; stream_->Read(&answer);) {
      EXPECT_TRUE(answers.emplace(answer.tag(), answer).second) << answer.tag();
    }
    return answers;
  }

  Answers Close() {
    stream_->WritesDone();
    Answers answers = Rest();
    EXPECT_EQ(Outcome(stream_->Finish(), context_), "");
    return answers;
  }

  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::MultiplyStreamRequest, v1::MultiplyStreamResponse>>
      stream_ = stub_.MultiplyStream(&context_);
};

TEST_F(StreamTest, ThousandsAreInFlightAndEachIsAnsweredOnce) {
  constexpr int kCalls = 3000;
  std::jthread writer([&] {
    const v1::MultiplyRequest request = OuterProduct(1, 1);
    for (int tag = 0; tag < kCalls; ++tag) {
      Send(tag, With(request, Cat("alpha { integer: ", tag, " }")));
    }
    stream_->WritesDone();
  });
  const Answers answers = Rest();
  writer.join();
  EXPECT_EQ(Outcome(stream_->Finish(), context_), "");
  ASSERT_EQ(answers.size(), kCalls);
  for (const auto& [tag, answer] : answers) {
    ASSERT_THAT(Floats(answer.multiply().data()), ElementsAre(static_cast<float>(2 * tag)))
        << answer.failure().message();
  }
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

TEST_F(StreamTest, CallsAreTakenInOrder) {
  // The large ones need new memory, which the small ones behind them do not.
  const std::string output = "output { name: 'w' }";
  Send(0, With(OuterProduct(500'000, 1), output));
  for (int tag = 1; tag <= 10; ++tag) Send(tag, AsJob(With(Twice("@w"), output)));
  Send(11, With(Twice("@w"), Cat("a { view { ", kF32Rows, " rows: 1 columns: 1 offset: 7 } }")));
  Send(12, "delete_matrix { matrix_ids: '@w' }");
  Send(13, Twice("@w"));
  Answers answers = Close();
  EXPECT_EQ(answers.size(), 14);
  EXPECT_THAT(Floats(answers[11].multiply().data()), ElementsAre(4096));
  EXPECT_EQ(answers[12].delete_matrix().deleted(), 1);
  EXPECT_EQ(answers[13].failure().reason(), v1::REASON_NOT_FOUND);
}

TEST_F(StreamTest, ACallThatFailsDoesNotEndTheStream) {
  v1::MultiplyRequest later = OuterProduct(1, 1);
  v1::MultiplyRequest::GetReflection()->MutableUnknownFields(&later)->AddVarint(77, 1);
  const std::vector<v1::MultiplyRequest> refused = {
      {}, later, With(OuterProduct(1, 1), "priority: 9")};
  for (size_t tag = 0; tag < refused.size(); ++tag) Send(tag, refused[tag]);
  Send(3, "");
  Send(4, "wait_job { job_id: 'what' }");
  Send(5, With(EndlessProduct(), "timeout_ns: 1000000"));
  Send(UINT64_MAX, OuterProduct(1, 1));

  Answers answers = Close();
  for (int tag = 0; tag <= 4; ++tag) {
    EXPECT_EQ(answers[tag].failure().code(), grpc::INVALID_ARGUMENT) << tag;
    EXPECT_EQ(answers[tag].failure().reason(), v1::REASON_INVALID_ARGUMENT) << tag;
  }
  EXPECT_THAT(answers[0].failure().message(), HasSubstr("A is missing"));
  EXPECT_EQ(answers[5].failure().reason(), v1::REASON_DEADLINE_EXCEEDED);
  EXPECT_THAT(Floats(answers[UINT64_MAX].multiply().data()), ElementsAre(2));
}

TEST_F(StreamTest, AnswersComeAsTheyFinishEvenAfterTheLastRequest) {
  Send(1, AsJob(EndlessProduct()));
  const std::string id = Next().submit_job().job().id();
  Send(2, Cat("wait_job { job_id: '", id, "' }"));
  Send(3, OuterProduct(1, 1));
  stream_->WritesDone();
  EXPECT_EQ(Next().tag(), 3);

  Cancel(id);
  Answers answers = Rest();
  EXPECT_EQ(answers[2].wait_job().job().state(), v1::JOB_STATE_CANCELLED);
  EXPECT_EQ(Outcome(stream_->Finish(), context_), "");
}

TEST_F(StreamTest, OneWithNoCallsEnds) { EXPECT_TRUE(Close().empty()); }

TEST_F(StreamTest, BreakingItCancelsItsMultipliesButNotItsJobs) {
  Send(1, EndlessProduct());
  Send(2, AsJob(EndlessProduct()));
  const std::string id = Next().submit_job().job().id();
  Send(3, Cat("wait_job { job_id: '", id, "' }"));
  EXPECT_EQ(Unfinished(), 2);

  context_.TryCancel();
  EXPECT_EQ(stream_->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return Unfinished() == 1; }));
  EXPECT_TRUE(Eventually([&] { return Get(id).state() == v1::JOB_STATE_RUNNING; }));
  Cancel(id);
  EXPECT_TRUE(Eventually([&] { return BytesInUse() == 0; }));
}

}  // namespace
}  // namespace gemm::test
