// Stored matrices that a device cannot multiply as they are, and their repacked forms.
#include "tests/support/environment.h"
#include "tests/support/reference.h"
#include "tests/support/rig.h"

namespace gemm::test {
namespace {

struct Where {
  const char* name;
  RigOptions options;
};

void PrintTo(const Where& where, std::ostream* out) { *out << where.name; }

// Every device repacks these operands: it has no kernel for f8e5m2.
class FormsTest : public testing::TestWithParam<Where> {
 protected:
  static constexpr int64_t kEdge = 100;
  static constexpr int64_t kBudget = 4 * kMiB;

  void SetUp() override {
    RigOptions options = GetParam().options;
    if (options.cuda) SKIP_WITHOUT_GPU();
    options.device_bytes = kBudget;
    rig_ = std::make_unique<Rig>(options);
    for (TestMatrix* matrix : {&product_.a, &product_.b}) {
      matrix->Fill([&](const Shape&) { return Wide(random_.Between(-3, 3)); });
    }
    for (const Input input : {kA, kB}) {
      stored_[input] = rig_->NewBuffer(*product_.inputs()[input], true);
      stored_[input]->Settle();
    }
  }

  JobRequest Request() {
    return {.product = Canonicalize(product_.Request()),
            .inputs = {stored_.begin(), stored_.end()},
            .outputs = {rig_->NewBuffer(product_.out)}};
  }

  // Checks the result, and returns the number of steps.
  int64_t Run(JobRequest request) {
    const int64_t before = rig_->device().operations();
    std::fill_n(request.result()->data(), request.result()->size(), std::byte{0xff});
    rig_->Run(std::move(request), product_);
    EXPECT_TRUE(MatchesReference(product_, GetParam().options.cuda));
    return rig_->device().operations() - before;
  }

  DeviceMemory& memory() { return rig_->store().device(0); }
  int64_t Used() { return memory().info().used_bytes; }
  // Multiply, and download.
  static int64_t WarmSteps() { return GetParam().options.copying ? 2 : 1; }

  Random random_{1};
  TestProduct product_{.a = {ElementType::kF8E5M2, {1, kEdge, kEdge}},
                       .b = {ElementType::kF8E5M2, {1, kEdge, 32}},
                       .out = {ElementType::kF32, {1, kEdge, 32}},
                       .settings = {.compute_type = ElementType::kF8E5M2},
                       .exact = true};
  std::unique_ptr<Rig> rig_;
  PerInput<BufferPtr> stored_;
};

TEST_P(FormsTest, AreMadeOnceCountedAndDroppedWithTheirBuffer) {
  EXPECT_GE(Run(Request()), WarmSteps() + 2);
  const int64_t used = Used();
  EXPECT_GE(used, 2 * (stored_[kA]->size() + stored_[kB]->size()));
  EXPECT_EQ(Run(Request()), WarmSteps());
  EXPECT_EQ(Used(), used);
  stored_ = {};
  EXPECT_EQ(rig_->BytesInUse(), 0);
}

TEST_P(FormsTest, DependOnTheViewAndTheComputeType) {
  product_.settings.transpose_a = true;
  Run(Request());
  for (const ElementType type : {ElementType::kF8E5M2, ElementType::kF64, ElementType::kC64}) {
    product_.settings = {.compute_type = type};
    product_.out = {type == ElementType::kF8E5M2 ? ElementType::kF32 : type, {1, kEdge, 32}};
    Run(Request());
    EXPECT_EQ(Run(Request()), WarmSteps());
  }
}

TEST_P(FormsTest, OneServesBothFactors) {
  product_.b = product_.a;
  product_.settings.transpose_b = true;
  product_.out = {ElementType::kF32, {1, kEdge, kEdge}};
  stored_[kB] = stored_[kA];
  const int64_t cold = Run(Request());
  EXPECT_EQ(cold - Run(Request()), GetParam().options.copying ? 2 : 1);  // Upload, and repack.
}

TEST_P(FormsTest, AreEvictedAndMadeAgain) {
  const int64_t cold = Run(Request());
  ASSERT_NE(GrowAndGrant(memory(), kBudget, {}, true).grant, nullptr);
  EXPECT_EQ(Used(), 0);
  EXPECT_EQ(Run(Request()), cold);
}

TEST_P(FormsTest, AreNotKeptFromAJobThatFailed) {
  const int64_t cold = Run(Request());
  for (int64_t step = 0; step < cold; ++step) {
    ASSERT_NE(GrowAndGrant(memory(), kBudget, {}, true).grant, nullptr);
    rig_->device().FailOperationAfter(step);
    EXPECT_TRUE(rig_->Submit(Request()).get().error);
    EXPECT_EQ(Run(Request()), cold);
  }
}

TEST_P(FormsTest, AreNotKeptFromAJobThatWasCancelled) {
  const auto stop = std::make_shared<std::stop_source>();
  JobRequest request = Request();
  request.cancel = stop->get_token();
  rig_->device().Hold();
  std::future<JobOutcome> outcome = rig_->Submit(std::move(request));
  rig_->device().WaitUntilHolding(1);
  stop->request_stop();
  EXPECT_TRUE(outcome.get().error);
  rig_->device().Release();
  EXPECT_GT(Run(Request()), WarmSteps());
}

TEST_P(FormsTest, AreNotMadeForSingleUseOrForAReproducibleJob) {
  JobRequest reproducible = Request();
  reproducible.reproducible = true;
  Run(std::move(reproducible));
  EXPECT_EQ(Used(), 0);

  const JobRequest single_use = rig_->Prepare(product_);
  Run(single_use);
  EXPECT_EQ(Used(), 0);
}

TEST_P(FormsTest, OneThatDoesNotFitIsRepackedInPanelsEachTime) {
  product_.a = TestMatrix::Filled(ElementType::kF8E5M2, {1, 16'000, kEdge}, 2);
  product_.out = {ElementType::kF32, {1, 16'000, 32}};
  stored_[kA] = rig_->NewBuffer(product_.a, true);
  stored_[kA]->Settle();
  Run(Request());
  EXPECT_GT(Run(Request()), WarmSteps());
  EXPECT_LT(Used(), 2 * stored_[kA]->size());
}

INSTANTIATE_TEST_SUITE_P(, FormsTest,
                         testing::Values(Where{"Cpu", {.copying = false}}, Where{"CopyingCpu", {}},
                                         Where{"Gpu", {.cuda = true}}),
                         testing::PrintToStringParamName());

TEST(Forms, ABufferHasOnlySoManyAndNoneIsWrittenBack) {
  Rig rig({.device_bytes = 4 * kMiB});
  DeviceMemory& memory = rig.store().device(0);
  const BufferPtr buffer = rig.NewBuffers({kKiB, true})[0];
  const auto form = [](int64_t offset) {
    const Strided to = Strided::Packed(ElementType::kI8, {1, 1, 16}, Layout::kRowMajor);
    return Form{.from = to.Block({0, 0, offset}, to.shape), .to = to};
  };
  for (int i = 0; i <= DeviceMemory::kMostForms; ++i) {
    const std::array forms{DeviceMemory::BufferForm{buffer, form(i)}};
    GrowAndGrant(memory, 0, {}, false, forms).grant->KeepReplicas();
  }
  EXPECT_EQ(memory.PresenceOf(*buffer, form(0)), DeviceMemory::Presence::kAbsent);
  EXPECT_EQ(memory.PresenceOf(*buffer, form(1)), DeviceMemory::Presence::kPresent);
  EXPECT_EQ(memory.AddressOf(*buffer), nullptr);

  buffer->set_on_host(false);
  EXPECT_NE(GrowAndGrant(memory, 4 * kMiB, {}, true).grant, nullptr);
}

}  // namespace
}  // namespace gemm::test
