#include "server/jobs/scheduler.h"

#include <atomic>
#include <latch>
#include <mutex>
#include <set>
#include <thread>

#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/reference.h"
#include "tests/support/rig.h"

namespace gemm::test {
namespace {

using testing::Each;

// Squares a matrix of `value`s.
TestProduct Square(int64_t size, double value = 1) {
  const TestMatrix operand = TestMatrix::Filled(ElementType::kF32, {1, size, size}, value);
  return {operand, operand, {ElementType::kF32, {1, size, size}}};
}

constexpr size_t kStepsOfASmallJob = 3;

TEST(Scheduler, AFullQueueRefusesAtOnceAndRecovers) {
  Rig rig({.lanes = 1, .max_jobs = 2});
  rig.device().Hold();
  auto running = rig.Submit(rig.Prepare(Square(4)));
  auto queued = rig.Submit(rig.Prepare(Square(4)));
  EXPECT_ERROR(rig.scheduler().Admit(""), kOverloaded, "--max-jobs is 2");
  rig.device().Release();
  EXPECT_FALSE(running.get().error);
  EXPECT_FALSE(queued.get().error);
  EXPECT_EQ(rig.scheduler().places().used(), 0);
}

TEST(Scheduler, EachLaneRunsAJobAndAWaitingJobHoldsNoDeviceMemory) {
  Rig rig({.lanes = 2});
  rig.device().Hold();
  auto first = rig.Submit(rig.Prepare(Square(4)));
  rig.device().WaitUntilHolding(kStepsOfASmallJob);
  auto second = rig.Submit(rig.Prepare(Square(4)));
  rig.device().WaitUntilHolding(2 * kStepsOfASmallJob);
  const int64_t held = rig.store().device(0).info().pooled_bytes;

  std::stop_source cancel;  // NOLINT(misc-const-correctness): only old libstdc++ allows const.
  JobRequest request = rig.Prepare(Square(4));
  request.cancel = cancel.get_token();
  auto third = rig.Submit(std::move(request));
  cancel.request_stop();
  EXPECT_TRUE(IsError(third.get().error, ErrorCode::kCancelled));
  EXPECT_EQ(rig.store().device(0).info().pooled_bytes, held);
  EXPECT_EQ(rig.device().operations(), 2 * kStepsOfASmallJob);
  rig.device().Release();
  EXPECT_FALSE(first.get().error);
  EXPECT_FALSE(second.get().error);
}

TEST(Scheduler, ACancelledJobStopsBetweenStepsAndKeepsItsMemoryUntilThen) {
  Rig rig({.tiny_steps = true, .direct = true});
  rig.device().Hold();
  std::stop_source cancel;  // NOLINT(misc-const-correctness): only old libstdc++ allows const.
  JobRequest request = rig.Prepare(Square(200));
  request.cancel = cancel.get_token();
  auto job = rig.Submit(std::move(request));
  rig.device().WaitUntilHolding(16);
  cancel.request_stop();
  EXPECT_TRUE(IsError(job.get().error, ErrorCode::kCancelled));
  EXPECT_GT(rig.store().device(0).info().used_bytes, 0);
  rig.device().Release();
  EXPECT_TRUE(Eventually([&] { return rig.BytesInUse() == 0; }));
  EXPECT_EQ(rig.device().operations(), 16);
}

TEST(Scheduler, AJobWaitsForAPendingInputAndFailsWithItsCause) {
  for (const bool fails : {false, true}) {
    Rig rig({.lanes = 1});
    TestProduct product = Square(4);
    JobRequest first = rig.Prepare(product);
    JobRequest second = rig.Prepare(product);
    second.inputs[kB] = first.result();
    const BufferPtr output = second.result();
    if (fails) rig.device().FailOperationAfter(2);
    rig.device().Hold();
    rig.Submit(std::move(first));
    auto waiting = rig.Submit(std::move(second));
    rig.device().Release();
    const std::optional<Error> error = waiting.get().error;
    if (fails) {
      EXPECT_TRUE(IsError(error, ErrorCode::kDependencyFailed, {"B: ", "injected fault"}));
      EXPECT_EQ(output->state(), Buffer::State::kFailed);
    } else {
      CopyOut(*output, product.out);
      EXPECT_THAT(product.out.Values(), Each(16));
    }
  }
}

TEST(Scheduler, AFailureOfAnyStepFailsThatJobAloneAndLeaksNothing) {
  Rig rig({.tiny_steps = true, .direct = true});
  TestProduct product = Square(40);
  product.c = product.a;
  product.settings.compute_type = ElementType::kF16;
  product.stored[kB] = true;
  rig.Run(product);
  const int64_t steps = rig.device().operations();
  ASSERT_GT(steps, 20);
  for (int64_t step = 0; step < steps; ++step) {
    rig.device().FailOperationAfter(step);
    EXPECT_ERROR(rig.Run(product), kDeviceFailure, "injected fault");
    ASSERT_EQ(rig.BytesInUse(), 0) << "step " << step;
  }
  rig.Run(product);
  EXPECT_THAT(product.out.Values(), Each(41));
}

// A copy thread may still be reading an input when the job has failed.
TEST(Scheduler, AFailureOfAnyPieceFailsThatJobAloneAndLeaksNothing) {
  Rig rig({.tiny_steps = true});
  TestProduct product = Square(40);
  product.stored[kB] = true;
  rig.Run(product);
  const int64_t operations = rig.device().operations();
  ASSERT_GT(operations, 20);
  for (int64_t i = 0; i < operations; ++i) {
    rig.device().FailOperationAfter(i);
    EXPECT_ERROR(rig.Run(product), kDeviceFailure, "injected fault");
    ASSERT_TRUE(Eventually([&] { return rig.BytesInUse() == 0; })) << "operation " << i;
  }
  rig.Run(product);
  EXPECT_THAT(product.out.Values(), Each(40));
}

TEST(Scheduler, AWarmJobAllocatesNothing) {
  Rig rig;
  TestProduct product = Square(100);
  rig.Run(product);
  const int64_t cold = rig.device().allocations();
  rig.Run(product);
  EXPECT_GT(cold, 0);
  EXPECT_EQ(rig.device().allocations(), cold);
}

TEST(Scheduler, TinyStepsGoInPiecesAndTouchOnlyPinnedMemory) {
  Rig rig({.tiny_steps = true});
  rig.device().Tamper([&](const Operation& operation) {
    const auto expect_piece = [&](const Tile& host) {
      EXPECT_TRUE(rig.device().CanReach(host.base));
      EXPECT_LE(host.view.shape.elements() * SizeOf(host.view.type),
                rig.store().ring_size().slot_bytes);
    };
    if (const auto* upload = std::get_if<Upload>(&operation)) expect_piece(upload->from);
    if (const auto* download = std::get_if<Download>(&operation)) expect_piece(download->to);
  });
  TestProduct product = Square(100);
  rig.Run(product);
  EXPECT_THAT(product.out.Values(), Each(100));
  EXPECT_EQ(rig.device().downloaded_bytes(), std::ssize(product.out.view().bytes()));
}

TEST(Scheduler, CancelsAndDeadlinesAreAnsweredWhileTheDeviceAllocates) {
  std::atomic<bool> blocks = false;
  std::atomic<int> blocked = 0;
  std::latch go(1);
  Rig rig;
  rig.device().BeforeAllocating([&] {
    if (!blocks) return;
    ++blocked;
    go.wait();
  });
  TestProduct product = Square(100);
  std::stop_source cancel;  // NOLINT(misc-const-correctness): only old libstdc++ allows const.
  JobRequest to_cancel = rig.Prepare(product);
  to_cancel.cancel = cancel.get_token();
  JobRequest to_expire = rig.Prepare(product);
  to_expire.timeout = std::chrono::seconds(1);
  blocks = true;

  auto cancelled = rig.Submit(std::move(to_cancel));
  EXPECT_TRUE(Eventually([&] { return blocked == 1; }));
  cancel.request_stop();
  EXPECT_TRUE(IsError(cancelled.get().error, ErrorCode::kCancelled));
  auto expired = rig.Submit(std::move(to_expire));
  EXPECT_TRUE(Eventually([&] { return blocked == 2; }));
  rig.clock().Pass(std::chrono::seconds(1));
  EXPECT_TRUE(IsError(expired.get().error, ErrorCode::kDeadlineExceeded));
  EXPECT_EQ(rig.device().operations(), 0);

  go.count_down();
  EXPECT_TRUE(Eventually([&] { return rig.BytesInUse() == 0; }));
  rig.Run(product);
  EXPECT_THAT(product.out.Values(), Each(100));
}

TEST(Scheduler, ItsThreadNeitherAllocatesNorFrees) {
  std::mutex mutex;
  std::set<std::thread::id> allocating;
  std::set<std::thread::id> freeing;
  const auto note_in = [&](std::set<std::thread::id>& threads) {
    return [&mutex, &threads] {
      const std::lock_guard lock(mutex);
      threads.insert(std::this_thread::get_id());
    };
  };
  Rig rig({.device_bytes = 512 * kKiB, .host_bytes = 2 * kMiB});
  rig.device().BeforeAllocating(note_in(allocating));
  rig.device().BeforeFreeing(note_in(freeing));
  std::thread::id scheduler;
  for (int64_t size = 20; size <= 200; size += 20) {
    TestProduct product = Square(size);
    product.stored[kA] = size % 40 == 0;
    JobRequest request = rig.Prepare(product);
    request.on_start = [&](Duration) { scheduler = std::this_thread::get_id(); };
    rig.Run(std::move(request), product);
    EXPECT_THAT(product.out.Values(), Each(size));
    EXPECT_LE(rig.store().device(0).info().pooled_bytes, 512 * kKiB);
  }
  const std::lock_guard lock(mutex);
  for (std::set<std::thread::id> threads : {allocating, freeing}) {
    threads.erase(std::this_thread::get_id());
    EXPECT_FALSE(threads.empty());
    EXPECT_FALSE(threads.contains(scheduler));
  }
}

TEST(Scheduler, AReusableInputIsUploadedOnceAndDrawsJobsToItsDevice) {
  Rig rig({.devices = 2});
  TestProduct product = Square(32);
  const int64_t bytes = std::ssize(product.a.view().bytes());
  const BufferPtr weights = rig.NewBuffer(product.b, true);
  weights->Settle();
  const auto run_with_weights = [&] {
    JobRequest request = rig.Prepare(product);
    request.inputs[kB] = weights;
    rig.Run(std::move(request), product);
    EXPECT_THAT(product.out.Values(), Each(32));
  };

  // The first device is busy, so the weights go to the second.
  rig.device(0).Hold();
  auto busy = rig.Submit(rig.Prepare(product));
  rig.device(0).WaitUntilHolding(1);
  run_with_weights();
  rig.device(0).Release();
  EXPECT_FALSE(busy.get().error);
  EXPECT_EQ(rig.device(1).uploaded_bytes(), 2 * bytes);
  run_with_weights();
  EXPECT_EQ(rig.device(1).uploaded_bytes(), 3 * bytes);
}

TEST(Scheduler, StoppingEndsEveryJob) {
  std::vector<std::future<JobOutcome>> jobs;
  {
    Rig rig({.tiny_steps = true, .lanes = 1});
    const TestProduct product = Square(200);
    JobRequest stuck = rig.Prepare(product);
    stuck.inputs[kA] = rig.NewBuffer(product.a);
    jobs.push_back(rig.Submit(std::move(stuck)));
    for (int i = 0; i < 5; ++i) jobs.push_back(rig.Submit(rig.Prepare(product)));
  }
  for (auto& job : jobs)
    EXPECT_EQ(job.wait_for(std::chrono::seconds(0)), std::future_status::ready);
  EXPECT_TRUE(IsError(jobs[0].get().error, ErrorCode::kUnavailable, {"stopping"}));
}

// Jobs compete for lanes and for memory, and share replicas that are evicted all the while.
void RunManyAtOnce(bool cuda) {
  Rig rig({.cuda = cuda, .tiny_steps = true, .devices = 2, .lanes = 3, .device_bytes = 256 * kKiB});
  Random shared_random(99);
  std::vector<std::pair<TestProduct, JobRequest>> shared;
  for (const ElementType type : kElementTypes) {
    TestProduct product = RandomProduct(type, 1, 60, shared_random);
    product.stored.fill(true);
    shared.emplace_back(product, rig.Prepare(product));
  }
  std::vector<std::jthread> clients(6);
  for (size_t seed = 0; seed < clients.size(); ++seed) {
    clients[seed] = std::jthread([&, seed] {
      Random random(seed);
      for (int i = 0; i < 40; ++i) {
        auto [product, request] = random.From(shared);
        request.outputs = {rig.NewBuffer(product.out)};
        if (random.OneIn(2)) {
          product = RandomProduct(random.From(kElementTypes), 0, 60, random);
          request = rig.Prepare(product);
        }
        rig.Run(std::move(request), product);
        EXPECT_TRUE(MatchesReference(product, cuda));
      }
    });
  }
  clients.clear();
  shared.clear();
  EXPECT_GT(rig.device(1).operations(), 0);
  EXPECT_EQ(rig.BytesInUse(), 0);
}

TEST(Scheduler, ManyJobsAtOnce) { RunManyAtOnce(false); }

TEST(Scheduler, ManyJobsAtOnceOnOneGpuOpenedTwice) {
  SKIP_WITHOUT_GPU();
  RunManyAtOnce(true);
}

}  // namespace
}  // namespace gemm::test
