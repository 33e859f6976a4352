// Jobs and stored matrices through the client, against a server in this process whose device can be
// held up.
#include <array>
#include <atomic>
#include <future>
#include <thread>

#include "common/base/text.h"
#include "gemm/client.h"
#include "server/rpc/server.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/service_rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using enum JobState;
using testing::ElementsAre;

class ClientJobs : public testing::Test {
 protected:
  void TearDown() override { rig_.device().Release(); }

  ServiceRig rig_{{.lanes = 1, .host_bytes = 64 * kMiB, .max_jobs = 4096}};
  TemporaryFolder folder_;
  const std::string address_ = "unix:" + folder_ / "s";
  const Listener listener_{Address::Parse(address_)};
  const Gate gate_;
  const RpcServer server_{{&listener_, 1}, gate_, rig_.frontend()};
  const Client client_{address_};
  Random random_{6};
  const Ints a_ = Ints::Of(8, 8, random_);
  const Ints b_ = Ints::Of(8, 8, random_);
  // Their product takes 8 MiB, and so goes in pieces.
  const Ints column_ = Ints::Of(2044, 1, random_);
  const Ints row_ = Ints::Of(1, 1024, random_);
};

TEST_F(ClientJobs, SubmitReturnsBeforeTheJobEndsAndAnotherClientCollectsIt) {
  const Ints wide = Ints::Of(8, 40'000, random_);  // Too large to go inline.
  for (const Ints& b : {b_, wide}) {
    rig_.device().Hold();
    const std::string id = Client(address_).Submit(a_.view(), b.view()).id();
    rig_.clock().Pass(1min);  // Its session is over.
    {
      const Job job = client_.FindJob(id);
      EXPECT_FALSE(job.WaitFor(0s).ended());
      rig_.device().Release();
      EXPECT_EQ(Values(job.Wait()), a_ * b);
      EXPECT_EQ(Values(job.Wait()), a_ * b);
      EXPECT_GT(job.Status().timings.computing, 0s);
    }
    client_.Info();  // It comes after the handle's release.
    rig_.clock().Pass(ServiceRig::kTimeToLive);
    EXPECT_ERROR(client_.FindJob(id), kExpired, id);
  }
  EXPECT_TRUE(rig_.Empties());
}

TEST_F(ClientJobs, AJobLastsWhileItIsHeld) {
  const Job plain = client_.Submit(a_.view(), b_.view());
  const Job told = client_.Submit(a_.view(), b_.view());
  const Job requested = client_.Submit(a_.view(), b_.view(), {.request_id = "mine"});
  const Job found = client_.FindJob(client_.Submit(a_.view(), b_.view()).id());
  const StoredMatrix result = client_.Submit(a_.view(), b_.view()).result();
  told.id();
  ASSERT_TRUE(Eventually([&] { return client_.Info().jobs == 0; }));
  rig_.clock().Pass(3 * ServiceRig::kTimeToLive);
  for (const Job& job : {plain, told, requested, found}) EXPECT_EQ(Values(job.Wait()), a_ * b_);
  EXPECT_EQ(Values(client_.Get(result)), a_ * b_);
}

TEST_F(ClientJobs, OnlyANameARequestIdOrItsIdMakesAJobOutlastItsClient) {
  rig_.device().Hold();
  std::string told;
  {
    const Client leaving(address_);
    const auto middle = [&] { return leaving.Submit(a_.view(), b_.view()); };
    leaving.Submit(middle(), b_.view(), {.name = "d"});
    rig_.device().WaitUntilHolding(1);  // Or later jobs might join the first on the device.
    leaving.Submit(middle(), b_.view(), {.request_id = "mine"});
    told = leaving.Submit(middle(), b_.view()).id();
    leaving.Submit(middle(), b_.view());
  }
  EXPECT_TRUE(Eventually([&] {
    rig_.clock().Pass(1s);
    return client_.Info().jobs == 6;
  }));
  rig_.device().Release();
  const Ints expected = a_ * b_ * b_;
  EXPECT_EQ(Values(client_.Get(client_.Find("d"))), expected);
  EXPECT_EQ(Values(client_.FindJob(client_.ListJobs().items.at(3).id).Wait()), expected);
  EXPECT_EQ(Values(client_.FindJob(told).Wait()), expected);
}

TEST_F(ClientJobs, AHandleFreesAResultUnlessItCanBeFoundAgain) {
  client_.Submit(a_.view(), b_.view()).Wait();
  client_.Submit(client_.Submit(a_.view(), b_.view()), client_.Put(b_.view())).Wait();
  client_.MultiplyAndKeep(column_.view(), row_.view());
  client_.Submit(a_.view(), b_.view());
  ASSERT_TRUE(rig_.Empties());

  client_.Submit(a_.view(), b_.view()).id();
  const Job never_fetched = client_.FindJob(client_.ListJobs().items.back().id);
  EXPECT_EQ(Values(never_fetched.Wait()), a_ * b_);
  EXPECT_TRUE(never_fetched.Status().has_result);
  EXPECT_TRUE(never_fetched.DeleteResult());
  EXPECT_FALSE(never_fetched.Status().has_result);
  EXPECT_FALSE(never_fetched.DeleteResult());
  EXPECT_ERROR(never_fetched.Wait(), kNotFound, "deleted");
  EXPECT_TRUE(rig_.Empties());
}

TEST_F(ClientJobs, TheSubmittersLastHandleSparesAJobThatAnotherClientHasFound) {
  for (const bool finished : {true, false}) {
    if (!finished) rig_.device().Hold();
    std::optional<Job> own = Client(address_).Submit(a_.view(), b_.view());
    if (finished) own->Wait();
    const Job found = client_.FindJob(own->Status().id);
    own.reset();
    rig_.clock().Pass(1min);
    rig_.device().Release();
    EXPECT_EQ(Values(found.Wait()), a_ * b_);
  }
}

TEST_F(ClientJobs, CallbacksHearOfEachEndAndMayUseTheClient) {
  rig_.device().Hold();
  const Job good = client_.Submit(a_.view(), b_.view());
  const Job cancelled = client_.Submit(a_.view(), b_.view());
  const Job orphan = client_.Submit(cancelled, b_.view());
  std::promise<Ints> fetched;
  std::promise<JobStatus> failed;
  good.OnDone([&](const JobStatus&) { fetched.set_value(Values(good.Wait())); });
  orphan.OnDone([&](const JobStatus& status) { failed.set_value(status); });
  EXPECT_EQ(cancelled.Cancel().state, kCancelled);
  EXPECT_TRUE(IsError(failed.get_future().get().error, ErrorCode::kDependencyFailed, {"A: "}));
  EXPECT_ERROR(cancelled.Wait(), kCancelled);
  rig_.device().Release();
  EXPECT_EQ(fetched.get_future().get(), a_ * b_);
  EXPECT_EQ(good.Cancel().state, kSucceeded);
}

TEST_F(ClientJobs, ACallbackRunsThoughItsClientAndHandleAreGone) {
  rig_.device().Hold();
  const auto state = std::make_shared<std::promise<JobState>>();
  Client(address_).Submit(a_.view(), b_.view()).OnDone([state](const JobStatus& status) {
    state->set_value(status.state);
  });
  rig_.device().Release();
  EXPECT_EQ(state->get_future().get(), kSucceeded);
}

TEST_F(ClientJobs, ThousandsAreInFlightAndAreListedInOrder) {
  const StoredMatrix weights = client_.Put(b_.view());
  rig_.device().Hold();
  std::vector<std::pair<Job, Ints>> jobs;
  std::vector<std::string> ids;
  std::atomic<int> called = 0;
  for (int i = 0; i < 2500; ++i) {
    const Ints x = Ints::Of(1, 8, random_);
    jobs.emplace_back(client_.Submit(x.view(), weights), x * b_);
    jobs.back().first.OnDone([&](const JobStatus&) { ++called; });
    ids.push_back(jobs.back().first.id());
  }
  EXPECT_EQ(client_.Info().jobs, 2500);
  std::vector<std::string> listed;
  PageRequest request;
  do {
    const Page<JobStatus> page = client_.ListJobs(request);
    for (const JobStatus& job : page.items) listed.push_back(job.id);
    request.token = page.next_token;
  } while (!request.token.empty());
  EXPECT_EQ(listed, ids);
  rig_.device().Release();
  for (const auto& [job, expected] : jobs) EXPECT_EQ(Values(job.Wait()), expected);
  EXPECT_TRUE(Eventually([&] { return called == 2500; }));
}

TEST_F(ClientJobs, ARepeatedRequestIdGivesTheSameJobAndHoldsNothingMore) {
  const Ints wide = Ints::Of(8, 40'000, random_);
  for (const Ints& b : {b_, wide}) {
    const MultiplyOptions options{.request_id = Cat("with ", b.cols)};
    const Job job = client_.Submit(a_.view(), b.view(), options);
    EXPECT_EQ(Client(address_).Submit(a_.view(), b.view(), options).id(), job.id());
    EXPECT_EQ(Values(job.Wait()), a_ * b);
    job.DeleteResult();
  }
  EXPECT_TRUE(rig_.Empties());
  EXPECT_REFUSED(client_.Multiply(a_.view(), b_.view(), {.request_id = "x"}), "only Submit");
}

TEST_F(ClientJobs, ARequestIdIsNotRepeatedWithOtherOperandsOrOptions) {
  client_.Put(a_.view(), {.name = "a"});
  const Ints wide = Ints::Of(8, 40'000, random_);
  const auto submit = [&](const Operand& a, const Ints& b, Priority priority = Priority::kNormal) {
    return client_.Submit(a, b.view(), {.priority = priority, .request_id = "once"}).id();
  };
  const std::string id = submit(client_.Find("a"), wide);
  EXPECT_EQ(submit(client_.Find("a"), wide), id);
  EXPECT_REFUSED(submit(client_.Put(b_.view()), wide), id, "its A was another matrix");
  EXPECT_REFUSED(submit(client_.Find("a"), Ints::Of(8, 40'000, random_)), "its B was another");
  EXPECT_REFUSED(submit(client_.Find("a"), wide, Priority::kHigh), "a different product");
}

TEST_F(ClientJobs, ARequestIdTellsScalesApart) {
  const auto submit = [&](const char* id, const std::optional<Scale>& a,
                          const std::optional<Scale>& b) {
    return client_.Submit(a_.view(), b_.view(), {.request_id = id, .scale_a = a, .scale_b = b})
        .id();
  };
  const std::string id = submit("number", 2, {});
  EXPECT_EQ(submit("number", 2, {}), id);
  EXPECT_REFUSED(submit("number", 3, {}), "a different product");
  EXPECT_REFUSED(submit("number", 2.0, {}), "a different product");
  EXPECT_REFUSED(submit("number", {}, 2), "a different product");
  EXPECT_REFUSED(submit("number", {}, {}), "a different product");

  const Ints scale = Ints::Of(8, 1, random_);
  const std::string other = submit("matrix", scale.view(), {});
  EXPECT_EQ(submit("matrix", scale.view(), {}), other);
  EXPECT_REFUSED(submit("matrix", Ints::Of(8, 1, random_).view(), {}), "a different product");
  EXPECT_REFUSED(submit("matrix", {}, scale.view()), "a different product");
}

TEST_F(ClientJobs, AScaleMayBeAJobThatHasNotEndedOrAnyOtherOperand) {
  const Ints x = Ints::Of(8, 1, random_);
  const Ints y = Ints::Of(1, 8, random_);
  rig_.device().Hold();
  const Job rows = client_.Submit(a_.view(), x.view());
  const Job scaled =
      client_.Submit(a_.view(), b_.view(), {.scale_a = rows, .scale_b = client_.Put(y.view())});
  EXPECT_FALSE(rows.Status().ended());
  rig_.device().Release();
  const Ints expected = (a_ * b_).Scaled(a_ * x, y);
  EXPECT_EQ(Values(scaled.Wait()), expected);
  EXPECT_EQ(
      Values(client_.Multiply(a_.view(), b_.view(), {.scale_a = rows.Wait(), .scale_b = y.view()})),
      expected);
}

TEST_F(ClientJobs, ASubmissionThatIsUploadedMayHaveFiveStoredInputs) {
  const Ints tall = Ints::Of(40'000, 8, random_);
  const Ints rows = Ints::Of(40'000, 1, random_);
  const Ints cols = Ints::Of(1, 8, random_);
  const auto zeros = [&](int64_t height) {
    return client_.Put(Ints{height, 8, std::vector<int32_t>(height * 8)}.view());
  };
  const Job job = client_.Submit(tall.view(), client_.Put(b_.view()),
                                 {.c = zeros(40'000),
                                  .bias = zeros(1),
                                  .scale_a = client_.Put(rows.view()),
                                  .scale_b = client_.Put(cols.view())});
  EXPECT_EQ(Values(job.Wait()), (tall * b_).Scaled(rows, cols));
}

TEST_F(ClientJobs, ARequestIdTellsApartOperandsThatDifferInTheirLastElement) {
  const Ints tall = Ints::Of(40'001, 32, random_);
  const Ints x = Ints::Of(32, 1, random_);
  const auto submit = [&](const Ints& a, const Ints& b) {
    client_.Submit(a.view(), b.view(), {.request_id = "once"});
  };
  const auto changed = [](Ints matrix) {
    ++matrix.values.back();
    return matrix;
  };
  submit(tall, x);
  EXPECT_REFUSED(submit(changed(tall), x), "its A was another matrix");
  EXPECT_REFUSED(submit(tall, changed(x)), "its B was another matrix");
  const MultiplyOptions flat{.array_shape = std::vector{tall.rows}, .request_id = "once"};
  EXPECT_REFUSED(client_.Submit(tall.view(), x.view(), flat), "another array shape");
}

TEST_F(ClientJobs, ARequestIdTellsApartLargeOperandsThatDifferInAnyOneElement) {
  const Ints tall = Ints::Of(16'385, 32, random_);
  const Ints x = Ints::Of(32, 1, random_);
  const auto submit = [&](const Ints& a) {
    return client_.Submit(a.view(), x.view(), {.request_id = "once"}).id();
  };
  const std::string id = submit(tall);
  for (int i = 0; i < 20; ++i) {
    Ints changed = tall;
    ++changed.values.at(random_.Between(0, std::ssize(tall.values) - 1));
    EXPECT_REFUSED(submit(changed), "its A was another matrix");
  }
  EXPECT_EQ(submit(tall), id);
}

TEST_F(ClientJobs, AJobThatReplacesItsOwnOperandIsSafeToRepeat) {
  client_.Put(a_.view(), {.name = "x"});
  const auto step = [&] {
    return client_.Submit(client_.Find("x"), b_.view(), {.name = "x", .request_id = "step"}).id();
  };
  const std::string id = step();
  EXPECT_EQ(step(), id);
  const MultiplyOptions other{.name = "y", .request_id = "other"};
  client_.Submit(client_.Find("x"), b_.view(), other);
  EXPECT_REFUSED(client_.Submit(client_.Find("y"), b_.view(), other), "its A was another matrix");
  EXPECT_EQ(Values(client_.Get(client_.Find("x"))), a_ * b_);
}

TEST(FullDevice, ALentMultiplyStartsOverUntilItHasMemory) {
  ServiceRig rig;
  rig.device().LimitMemory(0);  // Before the server fills its pool.
  const TemporaryFolder folder;
  const Listener listener(Address::Parse("unix:" + folder / "s"));
  const Gate gate;
  const RpcServer server({&listener, 1}, gate, rig.frontend());
  const Client client("unix:" + folder / "s");
  Random random(6);
  const Ints small = Ints::Of(8, 8, random);
  const Ints wide = Ints::Of(8, 40'000, random);
  auto product = std::async([&] { return Values(client.Multiply(small.view(), wide.view())); });
  EXPECT_TRUE(Eventually([&] {
    const std::vector<JobStatus> jobs = client.ListJobs().items;
    return !jobs.empty() && jobs.front().state == kFailed;
  }));
  rig.device().LimitMemory(INT64_MAX);
  EXPECT_EQ(product.get(), small * wide);
}

TEST_F(ClientJobs, ALargeProductThatIsNamedIsRefusedBeforeItsOperandsAreHeld) {
  const Ints tall = Ints::Of(400'000, 1, random_);
  EXPECT_ERROR(client_.Submit(tall.view(), row_.view(), {.name = "d"}), kTooLarge);
  EXPECT_EQ(client_.Info().host_memory.pooled_bytes, 0);
  const Ints one = Ints::Of(1, 1, random_);
  client_.Submit(tall.view(), one.view(), {.name = "d"});
  EXPECT_EQ(Values(client_.Get(client_.Find("d"))), tall * one);
  const StoredMatrix kept = client_.MultiplyAndKeep(tall.view(), (one * one).view(), {.name = "d"});
  EXPECT_EQ(Values(client_.Get(client_.Find("d"))), tall * one * one);
  client_.Delete("d");
  EXPECT_EQ(Values(client_.Get(kept)), tall * one * one);
}

TEST_F(ClientJobs, AHandleKeepsItsVersionOfAName) {
  client_.Put(a_.view(), {.name = "w"});
  const StoredMatrix old = client_.Find("w");
  client_.MultiplyAndKeep(old, b_.view(), {.name = "w"});
  EXPECT_EQ(Values(client_.Get(Client(address_).Find("w"))), a_ * b_);
  EXPECT_EQ(client_.ListMatrices().items.at(0).name, "w");
  EXPECT_TRUE(client_.Delete("w"));
  EXPECT_FALSE(client_.Delete("w"));
  EXPECT_ERROR(client_.Find("w"), kNotFound, "'w'");
  EXPECT_EQ(Values(client_.Get(old)), a_);
}

TEST_F(ClientJobs, ABlockOfAnUnfinishedResultIsAnyOperand) {
  const std::array<int32_t, 4> values = {1, 2, 3, 4};
  rig_.device().Hold();
  const StoredMatrix d = client_.Submit(RowMajor(values, 2, 2), RowMajor(values, 2, 2)).result();
  const Job job = client_.Submit(d.Block(0, 0, 1, 1), d.Transposed().Block(1, 0, 1, 2),
                                 {.c = d.Block(1, 0, 1, 2), .bias = d.Block(0, 0, 1, 2)});
  rig_.device().Release();
  EXPECT_THAT(Values(job.Wait()).values, ElementsAre((7 * 10) + 15 + 7, (7 * 22) + 22 + 10));
}

TEST_F(ClientJobs, AStoredMatrixHasViewsWhoseMatricesInterleave) {
  const std::array<int32_t, 4> values = {1, 2, 3, 4};
  const ViewSpec columns{.type = ElementType::kI32,
                         .rows = 2,
                         .cols = 1,
                         .leading_dimension = 2,
                         .batch = 2,
                         .batch_stride = 1};
  const StoredMatrix stored = client_.Put(RowMajor(values, 2, 2));
  EXPECT_THAT(Values(client_.Get(stored.Viewed(columns))).values, ElementsAre(1, 3, 2, 4));
}

TEST_F(ClientJobs, TwoHundredLargeProductsGetThroughASmallBudget) {
  const Ints expected = column_ * row_;
  std::vector<std::jthread> threads(20);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 10; ++i) {
        const MultiplyOptions options{.timeout = 10min};
        EXPECT_EQ(Values(i % 2 == 0 ? client_.Submit(column_.view(), row_.view(), options).Wait()
                                    : client_.Multiply(column_.view(), row_.view(), options)),
                  expected);
      }
    });
  }
  threads.clear();
  EXPECT_LE(client_.Info().host_memory.pooled_bytes, 64 * kMiB);
  EXPECT_TRUE(rig_.Empties());
}

TEST_F(ClientJobs, OverloadIsRetriedUntilTheTimeIsUpButWhatCanNeverFitIsNot) {
  std::vector<StoredMatrix> kept;
  while (kept.size() < 7) kept.push_back(client_.MultiplyAndKeep(column_.view(), row_.view()));
  const Client brief({.server = address_, .retry_for = 50ms});
  EXPECT_ERROR(brief.Submit(column_.view(), row_.view()), kOverloaded, "tried for");
  const Client patient({.server = address_, .retry_for = 24h});
  EXPECT_ERROR(patient.MultiplyAndKeep(column_.view(), row_.view(), {.timeout = 200ms}),
               kOverloaded, "--host-memory", "tried for");
  EXPECT_ERROR(patient.MultiplyAndKeep(column_.view(), Ints::Of(1, 9000, random_).view()),
               kTooLarge, "--host-memory is 64 MiB");

  auto waiting = std::async(
      [&] { return Values(patient.Get(patient.MultiplyAndKeep(column_.view(), row_.view()))); });
  EXPECT_EQ(waiting.wait_for(50ms), std::future_status::timeout);
  kept.pop_back();
  EXPECT_EQ(waiting.get(), column_ * row_);
}

TEST_F(ClientJobs, ABlockingProductsTimeoutIsItsJobsDeadline) {
  rig_.device().Hold();
  auto late = std::async([&] { client_.Multiply(a_.view(), b_.view(), {.timeout = 1h}); });
  rig_.device().WaitUntilHolding(1);
  rig_.clock().Pass(1h);
  EXPECT_ERROR(late.get(), kDeadlineExceeded, "the job's deadline passed");
}

}  // namespace
}  // namespace gemm::test
