// Products by way of planes, and what becomes of values that planes cannot hold.
#include "server/device/planes.h"

#include <cmath>
#include <limits>

#include "server/device/cuda/cuda_device.h"
#include "tests/support/environment.h"
#include "tests/support/eventually.h"
#include "tests/support/reference.h"
#include "tests/support/rig.h"

namespace gemm::test {
namespace {

constexpr float kPlaneInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargestFloat = std::numeric_limits<float>::max();

TEST(Parts, AddUpToEveryFloatInTheirRangeAndAreNeverSubnormal) {
  Random random(1);
  std::vector<float> values = {0, 0x1p-103F, 0x1.000002p-103F, 0x1.fffffep62F, -0x1.fefefep0F};
  while (values.size() < 100'000)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(random.Bits())));
  for (const float value : values) {
    const bool in_range = value == 0 || (std::abs(value) >= 0x1p-103 && std::abs(value) < 0x1p63);
    ASSERT_EQ(Parts<float>::AreExact(value), in_range) << value;
    if (!in_range) continue;
    double sum = 0;
    for (int plane = 0; plane < 3; ++plane) {
      const auto part = static_cast<float>(BF16::FromBits(Parts<float>::Of(value, plane)));
      ASSERT_TRUE(part == 0 || std::isnormal(part)) << value;
      ASSERT_TRUE(plane == 0 || std::abs(part) <= std::ldexp(std::abs(value), -8 * plane)) << value;
      sum += part;
    }
    ASSERT_EQ(sum, value);
  }
}

struct PlanePlace {
  const char* name;
  RigOptions options;
  Shape d{1, 150, 140};
  int64_t k = 130;
};

void PrintTo(const PlanePlace& place, std::ostream* out) { *out << place.name; }

class PlanesTest : public testing::TestWithParam<PlanePlace> {
 protected:
  using Values = std::function<Wide(const Shape&)>;
  static constexpr ElementType kType = ElementType::kF32;

  void SetUp() override {
    if (GetParam().options.cuda) SKIP_WITHOUT_GPU();
    rig_ = std::make_unique<Rig>(GetParam().options);
    rig_->device().Tamper([this](Operation& operation) {
      if (std::holds_alternative<SplitPlanes>(operation)) ++splits_;
    });
  }

  TestProduct Of(const Values& a, const Values& b, int64_t m = 0, int64_t n = 0) const {
    const Shape d{1, m > 0 ? m : GetParam().d.rows, n > 0 ? n : GetParam().d.cols};
    TestProduct product{.a = {kType, {1, d.rows, k_}},
                        .b = {kType, {1, k_, d.cols}},
                        .out = {kType, d},
                        .settings = {.compute_type = kType},
                        .stored = {true, true}};
    product.a.Fill(a);
    product.b.Fill(b);
    return product;
  }

  Values Between(double scale = 1) {
    return [this, scale](const Shape&) { return Wide(scale * random_.Real()); };
  }
  static Values All(double value) {
    return [value](const Shape&) { return Wide(value); };
  }
  static Wide Identity(const Shape& at) { return at.rows == at.cols ? 1 : 0; }

  Splitting Run(TestProduct& product) { return rig_->Run(product).splitting; }
  static testing::AssertionResult IsRight(const TestProduct& product) {
    return MatchesReference(product, false);  // With no allowance for tensor cores.
  }

  const int64_t k_ = GetParam().k;
  Random random_{2};
  std::atomic<int> splits_ = 0;
  std::unique_ptr<Rig> rig_;
};

TEST_P(PlanesTest, TheIdentityKeepsEveryBitFromEitherSide) {
  const Values any = [&](const Shape&) {
    return Wide(
        std::ldexp(1.5 + (random_.Real() / 2), static_cast<int>(random_.Between(-103, 61))) *
        random_.From({-1, 1}));
  };
  TestProduct right = Of(any, Identity, 0, k_);
  EXPECT_EQ(Run(right), Splitting::kSplit);
  EXPECT_TRUE(right.out.Values() == right.a.Values());
  TestProduct left = Of(Identity, any, k_, 0);
  EXPECT_EQ(Run(left), Splitting::kSplit);
  EXPECT_TRUE(left.out.Values() == left.b.Values());
}

TEST_P(PlanesTest, WholeNumbersAreExactWhileTheirSumsStayBelow2To24) {
  // The first parts of 4095 are 4096, so that their product alone is 2^24.
  const std::vector<std::pair<int, int>> pairs = {{2049, 2049},    {4095, 4095},  {4095, -4095},
                                                  {16'777'213, 1}, {257, 65'279}, {3, 5'592'403}};
  for (const auto& [x, y] : pairs) {
    const auto one_term_and_two_ones = [&](int64_t i, int value) {
      return Wide(i == 20 ? value : i == 0 || i == k_ - 1);
    };
    TestProduct product =
        Of([&, x = x](const Shape& at) { return one_term_and_two_ones(at.cols, x); },
           [&, y = y](const Shape& at) { return one_term_and_two_ones(at.rows, y); });
    EXPECT_EQ(Run(product), Splitting::kSplit);
    EXPECT_EQ(std::ranges::count(product.out.Values(), (double(x) * y) + 2),
              product.out.shape().elements())
        << x << " * " << y;
  }
}

TEST_P(PlanesTest, RowsThatMixHugeAndTinyValuesAreRightElementByElement) {
  TestProduct product =
      Of([&](const Shape& at) { return Wide(random_.Real() * (at.cols % 2 ? 1e17 : 1e-17)); },
         [&](const Shape& at) { return Wide(at.rows % 2 ? 0 : random_.Real()); });
  EXPECT_EQ(Run(product), Splitting::kSplit);
  EXPECT_TRUE(IsRight(product));
}

TEST_P(PlanesTest, ASingleTermIsWithinFourRoundoffs) {
  TestProduct product =
      Of([&](const Shape& at) { return Wide(at.cols == 5 ? random_.Real() : 0); }, Between());
  EXPECT_EQ(Run(product), Splitting::kSplit);
  long double worst = 0;
  ForEachIndex(product.out.shape(), [&](const Shape& at) {
    const Wide exact = product.a.Get({0, at.rows, 5}) * product.b.Get({0, 5, at.cols});
    worst = std::max(worst, std::abs((product.out.Get(at) - exact).real() / exact.real()));
  });
  EXPECT_LE(worst, 4 * 0x1p-24);
}

TEST_P(PlanesTest, ProductsOfPartsMayBeSubnormal) {
  for (const double scale : {0x1p-58, 0x1p-63}) {
    TestProduct product = Of(Between(scale), Between(scale));
    EXPECT_EQ(Run(product), Splitting::kSplit);
    EXPECT_TRUE(IsRight(product));
  }
}

// Plain f32 loses up to 2^-150 in each term that underflows.
TEST_P(PlanesTest, TermsThatUnderflowLoseNoMoreThanInPlainF32) {
  TestProduct product = Of(Between(0x1p-70), Between(0x1p-70));
  EXPECT_EQ(Run(product), Splitting::kSplit);
  long double worst = 0;
  ForEachIndex({1, 20, 100}, [&](const Shape& at) {
    Wide exact = 0;
    for (int64_t i = 0; i < k_; ++i) {
      exact += product.a.Get({0, at.rows, i}) * product.b.Get({0, i, at.cols});
    }
    worst = std::max(worst, std::abs(product.out.Get(at) - exact));
  });
  EXPECT_LE(worst, k_ * 0x1p-150L);
}

TEST_P(PlanesTest, SumsThatOverflowAreInfiniteAndNotNan) {
  TestProduct product = Of(All(0x1.fefefep62), All(-0x1.fefefep62));
  EXPECT_EQ(Run(product), Splitting::kSplit);
  EXPECT_EQ(std::ranges::count(product.out.Values(), -kPlaneInfinity),
            product.out.shape().elements());
}

TEST_P(PlanesTest, AnInfinityOrNanStaysInItsRow) {
  for (const bool stored : {false, true}) {
    for (const float odd : {kPlaneInfinity, std::numeric_limits<float>::quiet_NaN()}) {
      TestProduct product = Of(All(3), All(1));
      product.stored = {stored, stored};
      const int64_t last = product.a.shape().rows - 1;
      product.a.Set({0, last, k_ - 1}, odd);
      rig_->Run(product);
      int64_t wrong = 0;
      ForEachIndex(product.out.shape(), [&](const Shape& at) {
        const long double found = product.out.Get(at).real();
        const long double expected = at.rows == last ? odd : static_cast<float>(3 * k_);
        wrong += found != expected && !(std::isnan(found) && std::isnan(expected));
      });
      EXPECT_EQ(wrong, 0);
    }
  }
}

TEST_P(PlanesTest, TheLargestFloatIsHalvedExactly) {
  TestProduct product =
      Of([](const Shape& at) { return Wide(at.cols == 1 ? kLargestFloat : 0); }, All(0.5));
  EXPECT_EQ(Run(product), Splitting::kUnsplittable);
  EXPECT_EQ(std::ranges::count(product.out.Values(), kLargestFloat / 2),
            product.out.shape().elements());
}

TEST_P(PlanesTest, TinyAndSubnormalElementsKeepTheirBits) {
  for (const auto& [a, b] : {std::pair{0x1p-120, 0x1p100}, {0x1p-135, 0x1p60}, {1, 0x1p-110}}) {
    TestProduct product = Of(Between(a), Between(b));
    EXPECT_EQ(Run(product), Splitting::kUnsplittable);
    EXPECT_TRUE(IsRight(product));
  }
}

TEST_P(PlanesTest, TheJobAfterOneThatStartedOverIsSplitAgain) {
  for (int round = 0; round < 2; ++round) {
    TestProduct spoiled = Of(Between(0x1p-120), Between());
    EXPECT_EQ(Run(spoiled), Splitting::kUnsplittable);
    TestProduct sound = Of(Between(), Between());
    EXPECT_EQ(Run(sound), Splitting::kSplit);
    EXPECT_TRUE(IsRight(sound));
  }
  EXPECT_EQ(rig_->BytesInUse(), 0);
}

TEST_P(PlanesTest, AStoredMatrixIsSplitOrFoundUnsplittableOnce) {
  if (GetParam().options.tiny_steps) GTEST_SKIP() << "a form's rows are too long for a tiny step";
  for (const double scale : {1.0, 0x1p-120}) {
    TestProduct product = Of(Between(), Between(scale));
    JobRequest request = rig_->Prepare(product);
    for (const bool first : {true, false}) {
      splits_ = 0;
      request.outputs = {rig_->NewBuffer(product.out, true)};
      EXPECT_EQ(rig_->Run(request, product).splitting, scale == 1 ? Splitting::kSplit
                                                       : first    ? Splitting::kUnsplittable
                                                                  : Splitting::kNone);
      EXPECT_EQ(splits_ > 0, first);
      EXPECT_TRUE(IsRight(product));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    , PlanesTest,
    testing::Values(PlanePlace{"Cpu", {.splits = true}},
                    PlanePlace{"CpuPipelined", {.tiny_steps = true, .splits = true}},
                    PlanePlace{"Gpu", {.cuda = true, .splits = true}},
                    PlanePlace{"GpuPipelined", {.cuda = true, .tiny_steps = true, .splits = true}},
                    PlanePlace{"GpuAsItChooses", {.cuda = true}, {1, 2040, 2030}, 2020}),
    testing::PrintToStringParamName());

// The kernel's ring of stages comes round several times, in each of its shapes. Nothing here calls
// cuBLAS, so the race check can run it.
TEST(GpuPlanes, LongSumsAreExactInEveryType) {
  SKIP_WITHOUT_GPU();
  using enum ElementType;
  constexpr int64_t kTerms = 640;
  Rig rig({.cuda = true, .splits = true});
  const int64_t two_waves = int64_t{128} * (DescribeGpu(0).multiprocessors + 2);
  Random random(3);
  for (const auto& [type, rows] :
       {std::pair{kF32, two_waves}, {kF32, 150}, {kC64, 150}, {kI32, 150}, {kI64, 150}}) {
    TestProduct product{.a = {type, {1, rows, kTerms}},
                        .b = {type, {1, kTerms, 70}},
                        .out = {type, {1, rows, 70}},
                        .settings = {.compute_type = type},
                        .stored = {true, true},
                        .exact = true};
    product.a.Fill([&](const Shape&) { return Wide(random.Between(-4000, 4000)); });
    product.b.Fill([&](const Shape&) { return Wide(random.Between(-4, 4)); });
    EXPECT_EQ(rig.Run(product).splitting, Splitting::kSplit);
    EXPECT_TRUE(MatchesReference(product, true));
  }
}

TEST(Planes, AReproducibleJobIgnoresWhatOthersFoundInItsMatrix) {
  Rig rig({.splits = true});
  TestProduct product{.a = TestMatrix::Filled(ElementType::kF32, {1, 8, 8}, 1),
                      .b = TestMatrix::Filled(ElementType::kF32, {1, 8, 8}, 1),
                      .out = {ElementType::kF32, {1, 8, 8}},
                      .stored = {true, true}};
  for (const bool reproducible : {false, true}) {
    JobRequest request = rig.Prepare(product);
    request.inputs[kB]->set_unsplittable();
    request.reproducible = reproducible;
    EXPECT_EQ(rig.Run(std::move(request), product).splitting,
              reproducible ? Splitting::kSplit : Splitting::kNone);
  }
}

// Layers whose stored weights take 1 MiB each, and 2.5 with their planes.
class PlanesInLittleRoom : public testing::Test {
 protected:
  void Run(JobRequest& layer) {
    layer.outputs = {rig_.NewBuffer(product_.out)};
    EXPECT_EQ(rig_.Run(layer, product_).splitting, Splitting::kSplit);
  }

  std::atomic<int> splits_ = 0;
  Rig rig_{{.splits = true, .device_bytes = 16 * kMiB}};
  TestProduct product_{.a = TestMatrix::Filled(ElementType::kF32, {1, 1, 512}, 1),
                       .b = TestMatrix::Filled(ElementType::kF32, {1, 512, 512}, 1),
                       .out = {ElementType::kF32, {1, 1, 512}},
                       .stored = {false, true}};
};

TEST_F(PlanesInLittleRoom, MakeWayForStoredMatricesThatAreUsedInTurn) {
  std::vector<JobRequest> layers(10);
  for (JobRequest& layer : layers) layer = rig_.Prepare(product_);
  int64_t uploaded = 0;
  for (int pass = 0; pass < 2; ++pass) {
    uploaded = rig_.device().uploaded_bytes();
    for (JobRequest& layer : layers) Run(layer);
  }
  EXPECT_EQ(rig_.device().uploaded_bytes() - uploaded, 10 * product_.a.view().bytes().size());
}

TEST_F(PlanesInLittleRoom, StayInPlaceOfStoredMatricesThatNobodyUses) {
  rig_.device().Tamper([this](Operation& operation) {
    const auto* split = std::get_if<SplitPlanes>(&operation);
    if (split != nullptr && split->of_b) ++splits_;
  });
  std::vector<JobRequest> layers(20);
  for (JobRequest& layer : layers) Run(layer = rig_.Prepare(product_));
  rig_.clock().Pass(DeviceMemory::kColdTime);
  for (const bool first : {true, false}) {
    splits_ = 0;
    for (JobRequest& layer : std::span(layers).last(3)) Run(layer);
    EXPECT_EQ(splits_ > 0, first);
  }
}

// Small jobs, which gather behind one that holds the only lane.
class StartingOverTest : public testing::Test {
 protected:
  static TestMatrix Square(double value) {
    return TestMatrix::Filled(ElementType::kF32, {1, 8, 8}, value);
  }
  JobRequest Request(double a, double b = 1) {
    return rig_.Prepare(
        {.a = Square(a), .b = Square(b), .out = Square(0), .stored = {false, true}});
  }
  void Block() {
    rig_.device().Hold();
    blocker_ = rig_.Submit(Request(1));
    rig_.device().WaitUntilHolding(1);
  }
  void Submit(JobRequest request) {
    results_.push_back(request.result());
    outcomes_.push_back(rig_.Submit(std::move(request)));
  }
  void Expect(size_t job, double value, Splitting splitting) {
    const JobOutcome outcome = outcomes_.at(job).get();
    EXPECT_FALSE(outcome.error);
    EXPECT_EQ(outcome.splitting, splitting);
    TestMatrix result = Square(0);
    CopyOut(*results_.at(job), result);
    EXPECT_EQ(result.Values(), Square(value).Values());
  }

  Rig rig_{{.splits = true, .lanes = 1}};
  std::future<JobOutcome> blocker_;
  std::vector<BufferPtr> results_;
  std::vector<std::future<JobOutcome>> outcomes_;
};

TEST_F(StartingOverTest, AGroupDoesAsAWholeAndMarksOnlyWhatItShares) {
  for (const bool in_shared : {false, true}) {
    const BufferPtr shared = Request(1, in_shared ? kPlaneInfinity : 1).inputs[kB];
    const std::vector<double> values = {in_shared ? 2 : kPlaneInfinity, 3, 4};
    const size_t first = results_.size();
    std::vector<BufferPtr> own;
    Block();
    for (const double value : values) {
      JobRequest request = Request(value);
      request.inputs[kB] = shared;
      own.push_back(request.inputs[kA]);
      Submit(std::move(request));
    }
    rig_.device().Release();
    for (size_t i = 0; i < values.size(); ++i) {
      Expect(first + i, in_shared ? kPlaneInfinity : 8 * values[i], Splitting::kUnsplittable);
      EXPECT_FALSE(own[i]->unsplittable());
    }
    EXPECT_EQ(shared->unsplittable(), in_shared);
  }
}

TEST_F(StartingOverTest, AJobThatWaitsForItGetsTheSecondResult) {
  Block();
  Submit(Request(0x1p-110, 0x1p30));
  JobRequest next = Request(0);
  next.inputs[kA] = results_.front();
  Submit(std::move(next));
  rig_.device().Release();
  Expect(0, 0x1p-77, Splitting::kUnsplittable);
  Expect(1, 0x1p-74, Splitting::kSplit);
}

TEST_F(StartingOverTest, ACancelOrDeadlineAtAnyStepIsReportedAsOne) {
  const auto stop = std::make_shared<std::stop_source>();
  std::atomic<int> steps_left = 0;
  rig_.device().AfterOperating([&] {
    if (--steps_left != 0) return;
    stop->request_stop();
    rig_.clock().Pass(std::chrono::seconds(1));
  });
  for (const ErrorCode code : {ErrorCode::kCancelled, ErrorCode::kDeadlineExceeded}) {
    int stopped = 0;
    for (int steps = 1; steps <= 16; ++steps) {
      *stop = {};
      steps_left = steps;
      JobRequest request = Request(kPlaneInfinity);
      if (code == ErrorCode::kCancelled) {
        request.cancel = stop->get_token();
      } else {
        request.timeout = std::chrono::seconds(1);
      }
      const std::optional<Error> error = rig_.Submit(std::move(request)).get().error;
      EXPECT_TRUE(!error || error->code() == code) << error->what();
      stopped += error ? 1 : 0;
      ASSERT_TRUE(Eventually([&] { return rig_.BytesInUse() == 0; }));
    }
    EXPECT_GE(stopped, 8);
  }
}

TEST_F(StartingOverTest, TheRestOfAGroupOutlastsAMemberThatIsCancelledAtAnyStep) {
  const auto stop = std::make_shared<std::stop_source>();
  std::atomic<int> steps_left = 0;
  rig_.device().AfterOperating([&] {
    if (--steps_left == 0) stop->request_stop();
  });
  int cancelled = 0;
  for (int steps = 1; steps <= 20; ++steps) {
    *stop = {};
    steps_left = steps;
    Block();
    JobRequest leaver = Request(2, kPlaneInfinity);
    leaver.cancel = stop->get_token();
    JobRequest stayer = Request(-3);
    stayer.inputs[kB] = leaver.inputs[kB];
    std::future<JobOutcome> left = rig_.Submit(std::move(leaver));
    Submit(std::move(stayer));
    rig_.device().Release();
    const std::optional<Error> error = left.get().error;
    EXPECT_TRUE(!error || error->code() == ErrorCode::kCancelled) << error->what();
    cancelled += error ? 1 : 0;
    const JobOutcome outcome = outcomes_.back().get();
    EXPECT_FALSE(outcome.error);
    TestMatrix result = Square(0);
    CopyOut(*results_.back(), result);
    EXPECT_EQ(result.Values(), Square(-kPlaneInfinity).Values());
    results_.clear();
    ASSERT_TRUE(Eventually([&] { return rig_.BytesInUse() == 0; }));
  }
  EXPECT_GE(cancelled, 10);
}

}  // namespace
}  // namespace gemm::test
