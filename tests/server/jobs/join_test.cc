// Small jobs that wait together.
#include "server/jobs/join.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "common/matrix/view_check.h"
#include "server/jobs/partners.h"
#include "tests/support/environment.h"
#include "tests/support/errors.h"
#include "tests/support/eventually.h"
#include "tests/support/reference.h"
#include "tests/support/rig.h"

namespace gemm::test {
namespace {

using namespace std::chrono_literals;
using enum JoinAxis;
using testing::Each;

constexpr std::array kAxes = {kRows, kCols, kBatch};

// Jobs, and what they must give.
class Jobs {
 public:
  explicit Jobs(Rig& rig) : rig_(rig) {}

  // The request may be changed until the next call.
  JobRequest& Add(const TestProduct& product) {
    products_.push_back(product);
    JobRequest& request = requests_.emplace_back(rig_.Prepare(product));
    outputs_.push_back(request.result());
    return request;
  }

  // The scheduler sees all that were added before it starts any.
  void Submit() {
    for (auto& outcome : rig_.SubmitTogether(std::exchange(requests_, {}))) {
      outcomes_.push_back(outcome.share());
    }
  }

  const JobOutcome& Wait(size_t index) const { return outcomes_.at(index).get(); }

  const TestProduct& Finish(size_t index) {
    const std::optional<Error>& error = Wait(index).error;
    EXPECT_FALSE(error) << error->what();
    const auto copied = std::make_shared<std::promise<void>>();
    rig_.scheduler().BringToHost(outputs_[index], [copied](const auto&) { copied->set_value(); });
    copied->get_future().wait();
    CopyOut(*outputs_[index], products_[index].out);
    return products_[index];
  }

  void ExpectRight(bool on_gpu) {
    for (size_t i = 0; i < products_.size(); ++i) {
      EXPECT_TRUE(MatchesReference(Finish(i), on_gpu)) << "job " << i;
      EXPECT_TRUE(products_[i].out.PaddingIsIntact()) << "job " << i;
    }
  }

  // Members of one group report the same phases.
  bool RanTogether(size_t one, size_t other) const {
    const auto phases = [this](size_t index) {
      const Timings& timings = Wait(index).timings;
      return std::tuple(timings.uploading, timings.computing, timings.downloading);
    };
    return phases(one) == phases(other);
  }

  void DropOutputs() { outputs_.clear(); }

 private:
  Rig& rig_;
  std::vector<TestProduct> products_;
  std::vector<JobRequest> requests_;
  std::vector<BufferPtr> outputs_;
  std::vector<std::shared_future<JobOutcome>> outcomes_;
};

BufferPtr Stored(Rig& rig, const TestMatrix& matrix) {
  BufferPtr buffer = rig.NewBuffer(matrix, true);
  buffer->Settle();
  return buffer;
}

// A matrix of `value`s times one of ones.
TestProduct Plain(int64_t m, int64_t n, int64_t k, double value = 1) {
  constexpr ElementType kType = ElementType::kF32;
  return {TestMatrix::Filled(kType, {1, m, k}, value),
          TestMatrix::Filled(kType, {1, k, n}, 1),
          {kType, {1, m, n}},
          {.compute_type = kType}};
}

// It has other values and layouts than `model`, and `extent` along the axis.
TestProduct PartnerOf(const TestProduct& model, JoinAxis axis, int64_t extent, Random& random) {
  TestProduct partner = model;
  const auto renew = [&](TestMatrix& matrix, int64_t rows, int64_t cols, bool transposed = false) {
    const TestMatrix old = matrix;
    matrix = TestMatrix::Scattered(old.type(),
                                   {1, transposed ? cols : rows, transposed ? rows : cols}, random);
    matrix.Fill([&](const Shape&) {
      return old.Get(
          {0, random.Between(0, old.shape().rows - 1), random.Between(0, old.shape().cols - 1)});
    });
  };
  const int64_t m = axis == kRows ? extent : model.out.shape().rows;
  const int64_t n = axis == kCols ? extent : model.out.shape().cols;
  const int64_t k = model.settings.transpose_a ? model.a.shape().rows : model.a.shape().cols;
  if (axis != kCols) renew(partner.a, m, k, model.settings.transpose_a);
  if (axis != kRows) renew(partner.b, k, n, model.settings.transpose_b);
  if (partner.c) renew(*partner.c, m, n);
  if (partner.bias) renew(*partner.bias, 1, n, random.OneIn(2));
  if (partner.scale_a) renew(*partner.scale_a, random.OneIn(4) ? 1 : m, 1, random.OneIn(2));
  if (partner.scale_b) renew(*partner.scale_b, 1, random.OneIn(4) ? 1 : n, random.OneIn(2));
  partner.out = TestMatrix::Scattered(model.out.type(), {1, m, n}, random);
  for (bool& stored : partner.stored) stored = random.OneIn(3);
  return partner;
}

enum class On { kCpu, kCopyingCpu, kGpu };

std::string NameOf(const testing::TestParamInfo<On>& on) {
  return std::array{"Cpu", "CopyingCpu", "Gpu"}.at(static_cast<size_t>(on.param));
}

class JoinTest : public testing::TestWithParam<On> {
 protected:
  void SetUp() override {
    if (gpu()) SKIP_WITHOUT_GPU();
  }

  static bool gpu() { return GetParam() == On::kGpu; }
  static RigOptions With(RigOptions options) {
    options.cuda = gpu();
    options.copying = GetParam() == On::kCopyingCpu;
    return options;
  }

  TestProduct Model(ElementType type, int64_t shortest, int64_t longest, bool scaled = false) {
    while (true) {
      TestProduct model =
          (scaled ? RandomScaledProduct : RandomProduct)(type, shortest, longest, random_);
      if (model.settings.alpha != 0) return model;
    }
  }

  void AddGroup(Rig& rig, Jobs& jobs, const TestProduct& model, JoinAxis axis, int64_t members,
                int64_t longest) {
    const std::optional<Input> shared = SharedInput(axis);
    const BufferPtr buffer = shared ? Stored(rig, *model.inputs()[*shared]) : nullptr;
    for (int64_t i = 0; i < members; ++i) {
      const int64_t extent = random_.OneIn(2) ? 1 : random_.Between(1, longest);
      JobRequest& request = jobs.Add(PartnerOf(model, axis, extent, random_));
      if (shared) request.inputs[*shared] = buffer;
    }
  }

  Random random_{7};
};

INSTANTIATE_TEST_SUITE_P(, JoinTest, testing::Values(On::kCpu, On::kCopyingCpu, On::kGpu), NameOf);

TEST_P(JoinTest, CopiesOfATableMayChangeLayoutsAndStrides) {
  Rig rig(With({}));
  for (const ElementType type : kElementTypes) {
    const Shape shape{random_.Between(2, 80), random_.Between(2, 9), random_.Between(2, 9)};
    TestMatrix from = TestMatrix::Scattered(type, shape, random_);
    from.Fill([&](const Shape&) { return Wide(static_cast<long double>(random_.Between(0, 8))); });
    TestMatrix to = TestMatrix::Scattered(type, shape, random_);
    const std::array buffers = {rig.NewBuffer(from), rig.NewBuffer(to)};
    const Tile source{buffers[0]->data(), CheckView("from", from.view().spec())};
    const Tile target{buffers[1]->data(), CheckView("to", to.view().spec())};
    const auto memory = GrowAndGrant(rig.store().device(0), buffers[0]->size(), {}, false);
    const Layout other =
        source.view.layout() == Layout::kRowMajor ? Layout::kColMajor : Layout::kRowMajor;
    const Tile packed{memory.grant->scratch(), Strided::Packed(type, shape, other)};
    for (const Operation& operation :
         {Operation(Gather{{{packed, source}}}), Operation(Scatter{{{target, packed}}})}) {
      const auto done = std::make_shared<std::promise<Completion>>();
      rig.device().lane(0).Enqueue(kComputeQueue, operation, {},
                                   [done](Completion end) { done->set_value(std::move(end)); });
      ASSERT_FALSE(done->get_future().get().error);
    }
    CopyOut(*buffers[1], to);
    EXPECT_EQ(to.Values(), from.Values()) << Name(type);
    EXPECT_TRUE(to.PaddingIsIntact()) << Name(type);
  }
}

TEST_P(JoinTest, AGroupOfAnyTypeAndLayoutsIsOneMultiply) {
  Rig rig(With({}));
  for (const ElementType type : kElementTypes) {
    for (int round = 0; round < 45; ++round) {
      const TestProduct model = Model(type, 1, round % 5 == 0 ? 2 : 25, round >= 30);
      SCOPED_TRACE(Cat("round ", round, "\n", model.Describe()));
      const int64_t before = rig.device().multiplies();
      Jobs jobs(rig);
      AddGroup(rig, jobs, model, kAxes.at(round % 3), round < 3 ? 70 : random_.Between(2, 6), 9);
      jobs.Submit();
      jobs.ExpectRight(gpu());
      ASSERT_EQ(rig.device().multiplies() - before, 1);
    }
  }
  EXPECT_TRUE(Eventually([&] { return rig.BytesInUse() == 0; }));
}

TEST_P(JoinTest, JobsKeepTheirOwnScalesWhetherTheyJoinOrNot) {
  using enum ElementType;
  Rig rig(With({}));
  const TestMatrix ones = TestMatrix::Filled(kI8, {1, 4, 4}, 1);
  const BufferPtr shared = Stored(rig, ones);
  Jobs jobs(rig);
  const auto add = [&](const std::optional<Scalar>& number,
                       const std::optional<TestMatrix>& matrix) {
    jobs.Add({.a = ones,
              .b = ones,
              .out = {kF64, {1, 4, 4}},
              .settings = {.scale_a = number},
              .scale_a = matrix})
        .inputs[kB] = shared;
  };
  add(0.25, {});
  add(0.5, {});
  add(3, {});
  add({}, {});
  add({}, TestMatrix::Filled(kF32, {1, 1, 1}, 5));
  add({}, TestMatrix::Filled(kF32, {1, 4, 1}, 6));
  jobs.Submit();
  const std::array expected = {1, 2, 12, 4, 20, 24};
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_THAT(jobs.Finish(i).out.Values(), Each(expected.at(i)));
  EXPECT_TRUE(jobs.RanTogether(4, 5));
}

TEST_P(JoinTest, ASharedMatrixMayBeLargerThanTheDevice) {
  constexpr int64_t kBudget = 192 * kKiB;
  Rig rig(With({.device_bytes = kBudget}));
  for (const ElementType type : {ElementType::kF64, ElementType::kBF16, ElementType::kI64}) {
    for (const JoinAxis axis : {kRows, kCols}) {
      TestProduct model = Model(type, 320, 330);
      model.c = model.bias = std::nullopt;
      model.settings.beta.reset();
      Jobs jobs(rig);
      AddGroup(rig, jobs, model, axis, 12, 1);
      jobs.Submit();
      jobs.ExpectRight(gpu());
      EXPECT_TRUE(jobs.RanTogether(0, 1));
      EXPECT_LE(rig.store().device(0).info().pooled_bytes, kBudget);
    }
  }
}

TEST_P(JoinTest, OneMembersNansAndInfinitiesLeaveTheOthersAlone) {
  using enum ElementType;
  Rig rig(With({}));
  for (const ElementType type : {kF64, kF32, kF16, kBF16, kF8E4M3, kF8E5M2, kC64}) {
    for (const JoinAxis axis : kAxes) {
      const auto filled = [&](double value) { return TestMatrix::Filled(type, {1, 3, 3}, value); };
      const BufferPtr shared = Stored(rig, filled(1));
      const std::array values = {1.0, std::nan(""), 2.0, HUGE_VAL, 4.0};
      Jobs jobs(rig);
      for (const double value : values) {
        JobRequest& request = jobs.Add({filled(axis == kCols ? 1 : value),
                                        filled(axis == kCols ? value : 1),
                                        {SumType(type), {1, 3, 3}}});
        if (const std::optional<Input> input = SharedInput(axis)) request.inputs[*input] = shared;
      }
      jobs.Submit();
      for (const size_t i : {0, 2, 4})
        EXPECT_THAT(jobs.Finish(i).out.Values(), Each(3 * values[i]));
      EXPECT_THAT(jobs.Finish(1).out.Values(), Each(testing::IsNan()));
      EXPECT_TRUE(jobs.RanTogether(0, 4));
    }
  }
}

TEST_P(JoinTest, ResultsThatAreOnlyOnTheDeviceAreGatheredThere) {
  Rig rig(With({}));
  Jobs first(rig);
  Jobs second(rig);
  for (int i = 1; i <= 3; ++i) {
    TestProduct product = Plain(5, 8, i, i);
    product.stored[kA] = true;
    const BufferPtr result = first.Add(product).result();
    second.Add(Plain(5, 7, 8, i * i)).inputs[kA] = result;
    first.Submit();
    first.Wait(i - 1);
    ASSERT_EQ(result->on_host(), GetParam() == On::kCpu);
  }
  second.Submit();
  second.ExpectRight(gpu());
  EXPECT_EQ(rig.device().multiplies(), 3 + 1);
}

TEST_P(JoinTest, AMemberThatIsCancelledOrLateEndsAlone) {
  Rig rig(With({}));
  std::stop_source cancel;  // NOLINT(misc-const-correctness): only old libstdc++ allows const.
  Jobs jobs(rig);
  jobs.Add(Plain(4, 4, 4)).cancel = cancel.get_token();
  jobs.Add(Plain(4, 4, 4, 2));
  jobs.Add(Plain(4, 4, 4)).timeout = 1s;
  rig.device().Hold();
  jobs.Submit();
  rig.device().WaitUntilHolding(3);
  cancel.request_stop();
  EXPECT_TRUE(IsError(jobs.Wait(0).error, ErrorCode::kCancelled));
  rig.clock().Pass(1s);
  EXPECT_TRUE(IsError(jobs.Wait(2).error, ErrorCode::kDeadlineExceeded));
  rig.device().Release();
  EXPECT_THAT(jobs.Finish(1).out.Values(), Each(8));
  EXPECT_EQ(rig.device().multiplies(), 1);
  jobs.DropOutputs();
  EXPECT_TRUE(Eventually([&] { return rig.BytesInUse() == 0; }));
}

// Vectors times a matrix that, in tiny steps, is large and takes many.
class LargeMatrixTest : public testing::Test {
 protected:
  JobRequest& AddVector(Jobs& jobs, double value = 1) {
    JobRequest& request = jobs.Add(Plain(1, kSize, kSize, value));
    request.inputs[kB] = matrix_;
    return request;
  }

  static constexpr int64_t kSize = 200;
  Rig rig_{{.tiny_steps = true, .direct = true, .lanes = 4, .device_bytes = 128 * kKiB}};
  BufferPtr matrix_ = Stored(rig_, Plain(1, kSize, kSize).b);
};

TEST_F(LargeMatrixTest, ALoneJobStartsAtOnceAndThoseThatArriveMeanwhileFormTheNextGroup) {
  rig_.device().Hold();
  Jobs jobs(rig_);
  for (int i = 0; i < 5; ++i) {
    AddVector(jobs, i);
    jobs.Submit();
    rig_.device().WaitUntilHolding(16);
    rig_.clock().Pass(1ms);
  }
  EXPECT_EQ(rig_.device().operations(), 16);
  rig_.device().Release();
  jobs.ExpectRight(false);
  EXPECT_EQ(jobs.Wait(0).timings.queued, 0ms);
  for (int i = 1; i < 5; ++i) {
    EXPECT_EQ(jobs.Wait(i).timings.queued, (5 - i) * 1ms);
    EXPECT_TRUE(jobs.RanTogether(1, i));
  }
}

TEST(Joining, AnUrgentJobDoesNotWaitForTheNextGroup) {
  constexpr int64_t kSize = 200;
  Rig rig({.tiny_steps = true});
  const BufferPtr matrix = Stored(rig, Plain(1, kSize, kSize).b);
  rig.device().Hold();
  Jobs jobs(rig);
  for (const Priority priority : {Priority::kLow, Priority::kHigh}) {
    JobRequest& request = jobs.Add(Plain(1, kSize, kSize));
    request.inputs[kB] = matrix;
    request.priority = priority;
    jobs.Submit();
    rig.device().WaitUntilHolding(1);
  }
  EXPECT_TRUE(Eventually([&] { return rig.device().urgent_operations() > 0; }));
  rig.device().Release();
  jobs.ExpectRight(false);
}

TEST_F(LargeMatrixTest, AGroupStopsWhenNoMemberWantsIt) {
  const auto cancel = std::make_shared<std::stop_source>();
  Jobs jobs(rig_);
  for (int i = 0; i < 3; ++i) AddVector(jobs).cancel = cancel->get_token();
  rig_.device().Hold();
  jobs.Submit();
  rig_.device().WaitUntilHolding(16);
  cancel->request_stop();
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(IsError(jobs.Wait(i).error, ErrorCode::kCancelled));
  rig_.device().Release();
  EXPECT_TRUE(Eventually([&] { return rig_.scheduler().places().used() == 0; }));
  EXPECT_EQ(rig_.device().operations(), 16);
}

TEST_F(LargeMatrixTest, AFaultInAnyStepFailsEveryMemberAndLeaksNothing) {
  const int64_t idle = rig_.BytesInUse();
  const auto run = [&] {
    Jobs jobs(rig_);
    for (int i = 0; i < 3; ++i) AddVector(jobs);
    jobs.Submit();
    return std::array{jobs.Wait(0).error, jobs.Wait(1).error, jobs.Wait(2).error};
  };
  for (const auto& error : run()) ASSERT_FALSE(error);
  const int64_t steps = rig_.device().operations();
  ASSERT_GT(steps, 16);
  for (int64_t step = 0; step < steps; ++step) {
    rig_.device().FailOperationAfter(step);
    for (const auto& error : run()) {
      EXPECT_TRUE(IsError(error, ErrorCode::kDeviceFailure, {"injected fault"})) << step;
    }
    ASSERT_EQ(rig_.BytesInUse(), idle) << step;
  }
}

TEST(Joining, JobsThatDifferInMoreThanTheirDataRunSingly) {
  Rig rig;
  const TestProduct plain = Plain(4, 4, 4);
  const std::vector<std::function<void(TestProduct&)>> changes = {
      [](TestProduct&) {},
      [](TestProduct& product) { product.settings.alpha = 2; },
      [](TestProduct& product) { product.settings.tf32 = true; },
      [](TestProduct& product) { product.settings.activation = Activation::kRelu; },
      [](TestProduct& product) { product.settings.compute_type = ElementType::kF16; },
      [](TestProduct& product) { product.a = TestMatrix::Filled(ElementType::kF16, {1, 4, 4}, 1); },
      [](TestProduct& product) { product.out = {ElementType::kF64, {1, 4, 4}}; },
      [](TestProduct& product) { product.c = product.a; },
      [](TestProduct& product) { product.c = product.a, product.settings.beta = 2; },
      [](TestProduct& product) { product.bias = Plain(1, 4, 1).b; },
      [](TestProduct& product) { product = Plain(5, 4, 4); },
      [](TestProduct& product) { product = Plain(4, 5, 4); },
      [](TestProduct& product) { product = Plain(4, 4, 5); }};
  Jobs jobs(rig);
  for (const auto& change : changes) {
    TestProduct product = plain;
    change(product);
    jobs.Add(product);
  }
  jobs.Add(plain).priority = Priority::kLow;
  for (int i = 0; i < 2; ++i) jobs.Add(plain).reproducible = true;
  jobs.Submit();
  jobs.ExpectRight(false);
  EXPECT_EQ(rig.device().multiplies(), std::ssize(changes) + 3);
}

TEST(Joining, OnlyTheSameViewOfTheSameStoredMatrixIsShared) {
  Rig rig;
  JobRequest request = rig.Prepare(Plain(1, 8, 8));
  request.inputs[kB] = Stored(rig, Plain(1, 8, 8).b);
  const auto key = [&](const JobRequest& job) {
    const WayToJoin way = WaysToJoin(job, rig.device().traits()).at(0);
    EXPECT_EQ(way.axis, kRows);
    return way.key;
  };
  std::array<JobRequest, 3> others = {request, request, request};
  others[0].inputs[kB] = Stored(rig, Plain(1, 8, 8).b);
  others[1].product.inputs[kB] = request.product.inputs[kB]->Transposed();
  ++others[2].product.inputs[kB]->offset;
  for (const JobRequest& other : others) EXPECT_NE(key(other), key(request));
}

TEST(Joining, PartnersAreFoundAcrossCallersAndBetweenOtherJobs) {
  Rig rig;
  Jobs jobs(rig);
  for (int i = 0; i < 2 * (kMostMembers + 10); ++i) {
    jobs.Add(Plain(4, 4, 4 + (i % 2), i)).owner = {Cat("caller", i % 7), ""};
  }
  jobs.Submit();
  jobs.ExpectRight(false);
  EXPECT_EQ(rig.device().multiplies(), 4);
}

TEST(Joining, PartnersWaitWhileTheirGroupsMemoryIsAllocated) {
  Rig rig;
  Jobs jobs(rig);
  for (int i = 0; i < 6; ++i) jobs.Add(Plain(4, 4, 4, i)).owner = {Cat("caller", i), ""};
  TestProduct other = Plain(4, 4, 5);
  JobRequest alone = rig.Prepare(other);
  rig.Run(other);  // So it needs no new memory.
  std::promise<void> allowed;
  rig.device().BeforeAllocating([until = allowed.get_future().share()] { until.wait(); });
  jobs.Submit();
  rig.Run(std::move(alone), other);
  allowed.set_value();
  jobs.ExpectRight(false);
  EXPECT_EQ(rig.device().multiplies(), 3);
}

TEST(Joining, AFlowThatIsFarAheadOfTheLeaderIsNotTakenAlong) {
  FairShare shares;
  Partners partners;
  const WayToJoin way{.own_bytes = 1};
  const std::array<FlowKey, 3> flows = {
      {{.owner = {"leader", ""}}, {.owner = {"near", ""}}, {.owner = {"far", ""}}}};
  for (JobId id = 0; id < 6; ++id) partners.Add(way, shares.Add(flows.at(id % 3), id), id);
  shares.Charge(flows[1], 5ms);
  shares.Charge(flows[2], 50ms);
  const std::vector<FairShare::Turn> order = shares.Order();
  const auto find = [&](int64_t most_bytes) {
    return partners.Find(way.key, order[0], order, most_bytes, [](JobId) { return true; });
  };
  EXPECT_THAT(find(100), testing::ElementsAre(0, 3, 1, 4));
  EXPECT_THAT(find(3), testing::ElementsAre(0, 3, 1));
}

// The device gets its next work before the members hear, and then once more.
TEST(Joining, AJobThatFailsToStartAsAGroupEndsStaysFailed) {
  Rig rig({.lanes = 1});
  std::atomic<bool> fails = false;
  rig.device().BeforeAllocating([&] {
    if (fails.exchange(false)) Fail(ErrorCode::kDeviceFailure, "injected fault");
  });
  Jobs jobs(rig);
  for (const int64_t n : {4, 4, 200}) jobs.Add(Plain(n, n, n));
  rig.device().Hold();
  jobs.Submit();
  rig.device().WaitUntilHolding(3);
  fails = true;
  rig.device().Release();
  EXPECT_TRUE(IsError(jobs.Wait(2).error, ErrorCode::kDeviceFailure, {"injected fault"}));
  EXPECT_TRUE(jobs.RanTogether(0, 1));
  EXPECT_EQ(rig.device().multiplies(), 1);
}

TEST(Joining, JobsWhoseGroupFindsNoMemoryRunSingly) {
  Rig rig({.lanes = 1});
  Jobs jobs(rig);
  for (int i = 0; i < 2; ++i) jobs.Add(Plain(16, 16, 16, i));
  rig.device().LimitMemory(4 * kKiB);  // Enough for the three matrices of one.
  jobs.Submit();
  jobs.ExpectRight(false);
  EXPECT_EQ(rig.device().multiplies(), 2);
}

TEST(Joining, AGroupMayShareAMatrixThatGoesInPieces) {
  constexpr int64_t kSize = 100;
  Rig rig({.tiny_steps = true});
  const BufferPtr matrix = Stored(rig, Plain(1, kSize, kSize).b);
  Jobs jobs(rig);
  for (int i = 0; i < 4; ++i) jobs.Add(Plain(1, kSize, kSize, i)).inputs[kB] = matrix;
  jobs.Submit();
  jobs.ExpectRight(false);
  EXPECT_TRUE(jobs.RanTogether(0, 3));
  EXPECT_GT(rig.device().operations(), matrix->size() / rig.store().ring_size().slot_bytes);
}

// The device has room for the vectors' replica or for the shared matrix's, but not for both.
TEST(Joining, NothingIsGatheredFromUnpinnedMemoryWhoseReplicaMadeWay) {
  constexpr int64_t kSize = 256;
  Rig rig({.tiny_steps = true, .device_bytes = 448 * kKiB});
  rig.device().Tamper([&](const Operation& operation) {
    const auto* const gather = std::get_if<Gather>(&operation);
    if (gather == nullptr) return;
    for (const TileCopy& copy : gather->copies) EXPECT_TRUE(rig.device().CanReach(copy.from.base));
  });
  const TestProduct square = Plain(kSize, kSize, kSize, 3);
  const BufferPtr vectors = Stored(rig, square.a);
  const BufferPtr matrix = Stored(rig, square.b);
  Jobs jobs(rig);
  // This leaves a group's block in the pool, so that the next group starts as soon as it is placed.
  for (int i = 0; i < 3; ++i) jobs.Add(Plain(1, kSize, kSize)).inputs[kB] = matrix;
  jobs.Submit();
  ASSERT_TRUE(jobs.RanTogether(0, 2));
  jobs.Add(Plain(1, 1, kSize, 3)).inputs[kA] = vectors;
  jobs.Submit();
  jobs.Finish(3);
  ASSERT_NE(rig.store().device(0).AddressOf(*vectors), nullptr);

  for (int i = 0; i < 3; ++i) {
    JobRequest& request = jobs.Add(Plain(1, kSize, kSize, 3));
    request.inputs[kA] = vectors;
    request.inputs[kB] = matrix;
  }
  jobs.Submit();
  jobs.ExpectRight(false);
}

}  // namespace
}  // namespace gemm::test
