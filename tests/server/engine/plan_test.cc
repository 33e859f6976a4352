#include "server/engine/plan.h"

#include <map>
#include <utility>

#include "common/matrix/view_check.h"
#include "server/device/cpu/cpu_device.h"
#include "server/device/cpu/cpu_kernels.h"
#include "server/device/cuda/cuda_traits.h"
#include "tests/server/engine/plan_checker.h"
#include "tests/support/errors.h"
#include "tests/support/reference.h"
#include "tests/support/test_device.h"
#include "tests/support/test_product.h"

namespace gemm::test {
namespace {

DeviceTraits RandomTraits(Random& random) {
  DeviceTraits traits = random.OneIn(4) ? CpuTraits() : CopyingTraits();
  if (!random.OneIn(4)) traits = WithTinySteps(traits);
  traits.least_slab = random.From({16, 512});
  for (const ElementType type : kElementTypes) {
    Kernel& kernel = traits.kernel(type);
    if (random.OneIn(2)) kernel.operand_type = type;
    if (random.OneIn(2) && !IsInteger(type)) kernel.narrow_type = DefaultResultType(type);
    if (!kernel.k_contiguous && random.OneIn(2)) {
      kernel.fast_multiple = std::exchange(kernel.multiple, 1);
    }
    if (random.OneIn(4)) kernel.max_edge = 32;
    kernel.step_work = int64_t{1} << random.Between(12, 24);
  }
  return traits;
}

TestProduct ProductOfCase(int number, Random& random) {
  if (number >= 3400) return RandomQuantizedProduct(16, 96, random);
  const auto draw = number < 3000 ? RandomProduct : RandomScaledProduct;
  return draw(random.From(kElementTypes), 0, 70, random);
}

TEST(Plan, WritesEachElementOnceWithinItsBudgetAndWithoutRaces) {
  Random random(1);
  std::map<std::string, int> seen;
  for (int i = 0; i < 3600 && !HasFailure(); ++i) {
    const TestProduct test = ProductOfCase(i, random);
    SCOPED_TRACE(Cat("case ", i, "\n", test.Describe()));
    const DeviceTraits traits = RandomTraits(random);
    const Residency residency{test.stored, traits.shares_host_memory || random.OneIn(4)};
    const int64_t budget = kLeastDeviceBudget * random.From({1, 1, 2, 100});
    const Tiling tiling = ChooseTiling(Canonicalize(test.Request()), traits, residency, budget);
    EXPECT_LE(tiling.scratch_bytes, budget);

    PlanChecker checker(test.Request(), tiling, residency);
    const bool summed_in_result = FollowPlan(tiling, checker);
    checker.ExpectResultWrittenOnce();
    seen["slabs summed in the result"] += summed_in_result ? 1 : 0;
    seen["scales fused, in pieces"] +=
        static_cast<int>(tiling.fuses_scales && !tiling.single_piece);
    seen["realigned"] += static_cast<int>(tiling.realigns);

    const Factor& left = tiling.factors[0];
    seen["one piece"] += tiling.single_piece ? 1 : 0;
    seen["groups"] += tiling.group > 1 && tiling.group < tiling.d.shape.batch ? 1 : 0;
    seen["blocks"] += left.block > 0 && left.block < tiling.d.shape.rows ? 1 : 0;
    seen["slabs"] += tiling.slab > 0 && tiling.slab < tiling.k ? 1 : 0;
    seen["folded"] += tiling.d.shape.batch < tiling.product.d.shape.batch ? 1 : 0;
    seen["B first, in parts"] += tiling.factors[1].upload_depth < tiling.slab ? 1 : 0;
    seen["panels"] += left.panel < left.block ? 1 : 0;
  }
  for (const auto& [kind, count] : seen) EXPECT_GE(count, 5) << "too few cases with " << kind;
}

TEST(Plan, APipelineThatLeadsWithSlabsOfKHasNoRacesAndIsRight) {
  Random random(3);
  int led = 0;
  for (int i = 0; i < 60 && !HasFailure(); ++i) {
    const ElementType type = random.From({ElementType::kF32, ElementType::kC64, ElementType::kI32});
    const auto matrix = [&](int64_t rows, int64_t cols) {
      TestMatrix result = TestMatrix::Scattered(type, {1, rows, cols}, random);
      result.Fill([&](const Shape&) { return Wide(random.Between(-3, 3)); });
      return result;
    };
    const Shape d{1, random.Between(24, 48), random.Between(24, 48)};
    const int64_t k = random.Between(128, 160);
    TestProduct test{.a = matrix(d.rows, k),
                     .b = matrix(k, d.cols),
                     .out = TestMatrix::Scattered(type, d, random),
                     .settings = {.alpha = IsInteger(type) ? 1 : 2, .compute_type = type},
                     .exact = true};
    SCOPED_TRACE(test.Describe());
    DeviceTraits traits = WithTinySteps(CopyingTraits());
    traits.least_panel = 4;
    traits.kernel(type).step_work = int64_t{1} << random.Between(15, 17);
    const Tiling tiling = ChooseTiling(Canonicalize(test.Request()), traits, {}, kMiB);
    led += tiling.lead > tiling.lead_slab ? 1 : 0;

    PlanChecker checker(test.Request(), tiling, {});
    FollowPlan(tiling, checker);
    checker.ExpectResultWrittenOnce();

    std::vector<std::byte> scratch(tiling.scratch_bytes, std::byte{0xff});
    const auto base = [](TestMatrix& of) { return of.view().bytes().data(); };
    Plan plan(tiling, {.inputs = {{{.host = base(test.a)}, {.host = base(test.b)}}},
                       .output = base(test.out),
                       .scratch = scratch.data()});
    while (const std::optional<Step> step = plan.Next()) RunOnCpu(step->operation);
    EXPECT_TRUE(MatchesReference(test, false));
  }
  EXPECT_GE(led, 10);
}

Product Sized(ElementType type, const Shape& d, int64_t k) {
  const auto operand = [&](int64_t rows, int64_t cols) {
    const ViewSpec view{.type = type, .rows = rows, .cols = cols, .batch = d.batch};
    return SizedView{view, PackedBytes("the operand", view)};
  };
  return Canonicalize({.inputs = {operand(d.rows, k), operand(k, d.cols)}});
}

// The addresses are never dereferenced, but must not be null.
Addresses AnyAddresses() {
  static std::byte byte;
  const Addresses::Source source{.host = &byte};
  return {{source, source, source, source}, &byte, &byte};
}

TEST(Plan, ProductsOfAnySizeFitAnyBudgetAndArePlannedLazily) {
  Random random(2);
  for (int i = 0; i < 3000; ++i) {
    std::array<int64_t, 4> sizes{};
    int64_t bits = 50;
    for (int64_t& size : sizes) {
      const int64_t own = random.Between(0, bits);
      size = random.Between(1, int64_t{1} << own);
      bits -= own;
    }
    std::ranges::rotate(sizes, sizes.begin() + random.Between(0, 3));
    const ElementType type = random.From(kElementTypes);
    const Product product = Sized(type, {sizes[0], sizes[1], sizes[2]}, sizes[3]);
    const int64_t budget = kLeastDeviceBudget << random.Between(0, 24);
    const Tiling tiling = ChooseTiling(product, CopyingTraits(), {}, budget);
    ASSERT_LE(tiling.scratch_bytes, budget) << "case " << i;
    Plan plan(tiling, AnyAddresses());
    for (int step = 0; step < 3; ++step) ASSERT_TRUE(plan.Next()) << "case " << i;
  }
}

TEST(Plan, ALargeProductIsAPipelineThatMovesEachByteOnce) {
  DeviceTraits traits;
  traits.kernel(ElementType::kF32).operand_type = ElementType::kF32;
  Plan plan(ChooseTiling(Sized(ElementType::kF32, {1, 8192, 8192}, 8192), traits, {}, kGiB),
            AnyAddresses());
  int64_t uploaded = 0;
  int64_t downloaded = 0;
  int64_t work = 0;
  while (const std::optional<Step> step = plan.Next()) {
    if (const auto* upload = std::get_if<Upload>(&step->operation)) {
      EXPECT_EQ(step->queue, kUploadQueue);
      uploaded += upload->to.view.shape.elements();
    } else if (const auto* download = std::get_if<Download>(&step->operation)) {
      EXPECT_EQ(step->queue, kDownloadQueue);
      downloaded += download->to.view.shape.elements();
    } else {
      const auto& multiply = std::get<Multiply>(step->operation);
      if (work == 0) {  // It begins early, and with work on all of D.
        EXPECT_LE(uploaded, 2 * 8192 * 8192 / 8);
        EXPECT_EQ(multiply.d.view.shape, (Shape{1, 8192, 8192}));
      }
      work += multiply.d.view.shape.elements() * multiply.a.view.shape.cols;
    }
  }
  EXPECT_EQ(uploaded, 2 * 8192 * 8192);
  EXPECT_EQ(downloaded, 8192 * 8192);
  EXPECT_EQ(work, int64_t{8192} * 8192 * 8192);
}

TEST(Plan, AProductThatTheLinkLimitsMovesWholeRows) {
  Plan plan(ChooseTiling(Sized(ElementType::kF64, {1, 8192, 8192}, 8192), {}, {}, 2 * kGiB),
            AnyAddresses());
  int64_t moved = 0;
  const auto count = [&](const auto* copy) {
    if (copy == nullptr) return;
    const int64_t bytes = copy->to.view.shape.elements() * 8;
    EXPECT_EQ(FindRuns(copy->to.view, copy->from.view).run_bytes, bytes);
    EXPECT_LE(bytes, DeviceTraits().most_step_bytes);
    moved += bytes;
  };
  while (const std::optional<Step> step = plan.Next()) {
    count(std::get_if<Upload>(&step->operation));
    count(std::get_if<Download>(&step->operation));
  }
  EXPECT_EQ(moved, 3 * (512 * kMiB));
}

int64_t LongestUpload(const Tiling& tiling) {
  Plan plan(tiling, AnyAddresses());
  int64_t longest = 0;
  while (const std::optional<Step> step = plan.Next()) {
    const auto* upload = std::get_if<Upload>(&step->operation);
    if (upload == nullptr) continue;
    longest = std::max(longest, upload->to.view.shape.elements() * SizeOf(upload->to.view.type));
  }
  return longest;
}

TEST(Plan, WholeRowsAreUploadedOnlyAsFarAsTheyFitInAStep) {
  // A third of B's 32768 rows, rounded up, is one too many.
  const Tiling thirds = ChooseTiling(Sized(ElementType::kF64, {1, 768, 768}, 32768), {}, {}, kGiB);
  EXPECT_TRUE(thirds.b_first);
  EXPECT_EQ(thirds.factors[1].upload_depth, 10922);
  EXPECT_LE(LongestUpload(thirds), 64 * kMiB);

  // One row of B is two steps.
  const DeviceTraits traits = WithTinySteps({});
  const Tiling wide = ChooseTiling(Sized(ElementType::kF64, {1, 4096, 4096}, 4), traits, {}, kGiB);
  EXPECT_TRUE(wide.b_first);
  EXPECT_LE(LongestUpload(wide), traits.most_step_bytes);
}

TEST(Plan, ACThatIsWiderThanTheSumsIsUploadedInStepsOfTheUsualLength) {
  const auto matrix = [](ElementType type, int64_t rows, int64_t cols) {
    return SizedView{{.type = type, .rows = rows, .cols = cols}, rows * cols * SizeOf(type)};
  };
  using enum ElementType;
  const Product product = Canonicalize(
      {.inputs = {matrix(kF32, 16384, 16), matrix(kF32, 16, 16384), matrix(kF64, 16384, 16384)},
       .settings = {.compute_type = kF32}});
  DeviceTraits traits;
  traits.kernel(kF32).operand_type = kF32;
  EXPECT_LE(LongestUpload(ChooseTiling(product, traits, {}, 16 * kGiB)), 64 * kMiB);
}

TEST(Plan, ABatchOfVectorsReadsItsMatrixOnceOrInShortSteps) {
  const SizedView matrix{{.rows = 4096, .cols = 4096}, 128 * kMiB};
  const auto tiling = [&](int64_t batch_stride) {
    const SizedView vectors{{.rows = 4096, .cols = 1, .batch = 2048, .batch_stride = batch_stride},
                            64 * kMiB};
    DeviceTraits traits;
    traits.kernel(ElementType::kF64).step_work = int64_t{1} << 31;
    return ChooseTiling(Canonicalize({.inputs = {matrix, vectors}}), traits, {{true, true}, true},
                        kGiB);
  };
  EXPECT_EQ(tiling(4096).d.shape, (Shape{1, 2048, 4096}));
  EXPECT_LE(tiling(2).group, 4);  // Overlapping vectors form no matrix.
}

TEST(Plan, AnOperandThatIsReadOnceTakesAFewPanelsOfMemory) {
  for (const Shape& d : {Shape{1, 1 << 20, 64}, Shape{1, 64, 1 << 20}}) {
    const Tiling tiling = ChooseTiling(Sized(ElementType::kF64, d, 1024), {}, {}, 64 * kGiB);
    EXPECT_LE(tiling.scratch_bytes, 512 * kMiB);  // The operand has 8 GiB.
  }
}

TEST(Plan, ASmallProductIsFourStepsOnOneQueue) {
  Plan plan(ChooseTiling(Sized(ElementType::kF32, {1, 64, 64}, 64), CopyingTraits(), {}, kGiB),
            AnyAddresses());
  int steps = 0;
  for (; const std::optional<Step> step = plan.Next(); ++steps) {
    EXPECT_EQ(step->queue, kComputeQueue);
  }
  EXPECT_EQ(steps, 4);
}

TEST(Plan, AStrideTooLongForTheLibraryIsRepacked) {
  const auto repacks = [](int64_t leading_bytes) {
    const SizedView wide{{.rows = 2, .cols = 2, .leading_dimension = leading_bytes / 8}, 4 * kGiB};
    const Product product = Canonicalize({.inputs = {wide, wide}});
    return ChooseTiling(product, CpuTraits(), {{true, true}, true}, kGiB).factors[0].repacks;
  };
  EXPECT_FALSE(repacks(kLeadingBytesLimit - 8));
  EXPECT_TRUE(repacks(kLeadingBytesLimit));
}

// The sizes of a GPU's steps, with tensor cores for bf16.
DeviceTraits GpuLikeTraits() {
  DeviceTraits traits;
  traits.kernel(ElementType::kF32).operand_type = ElementType::kF32;
  traits.kernel(ElementType::kBF16) = {.operand_type = ElementType::kBF16,
                                       .narrow_type = ElementType::kBF16,
                                       .fast_multiple = 8,
                                       .step_work = int64_t{1} << 40};
  return traits;
}

constexpr Residency kAllStored{{true, true}, true, {true, true}};

// The steps of a job whose replicas are all there.
std::vector<Operation> WarmSteps(const Product& product, const DeviceTraits& traits) {
  Plan plan(ChooseTiling(product, traits, kAllStored, 16 * kGiB), AnyAddresses());
  std::vector<Operation> operations;
  while (const std::optional<Step> step = plan.Next()) operations.push_back(step->operation);
  return operations;
}

TEST(Plan, StoredOperandsAreNotCutOrCopiedWhereThatGainsNothing) {
  using enum ElementType;
  for (const Product& product :
       {Sized(kF32, {1, 512, 8}, 500'000), Sized(kBF16, {32, 4096, 4096}, 128),
        Sized(kBF16, {1, 1, 128'256}, 4096), Sized(kBF16, {1, 4095, 4096}, 4096),
        Sized(kBF16, {1, 35, 1500}, 2560), Sized(kBF16, {1, 1, 40'001}, 40'001)}) {
    SCOPED_TRACE(Cat(product.d.shape));
    EXPECT_EQ(WarmSteps(product, GpuLikeTraits()).size(), 1);
    const Tiling tiling = ChooseTiling(product, GpuLikeTraits(), kAllStored, 16 * kGiB);
    EXPECT_FALSE(tiling.factors[0].form || tiling.factors[1].form);
  }
}

TEST(Plan, ALargeOddProductIsMultipliedAlignedAndThenMoved) {
  const std::vector<Operation> steps =
      WarmSteps(Sized(ElementType::kBF16, {1, 4095, 4095}, 4095), GpuLikeTraits());
  ASSERT_EQ(steps.size(), 2);
  const auto& multiply = std::get<Multiply>(steps[0]);
  for (const Tile& tile : {multiply.a, multiply.b, multiply.d}) {
    EXPECT_EQ(tile.view.type, ElementType::kBF16);
    EXPECT_EQ(tile.view.shape.cols, 4096);
    EXPECT_EQ(tile.view.leading_dimension(), 4096);
  }
  EXPECT_EQ(std::get<Repack>(steps[1]).to.view.leading_dimension(), 4095);
}

TEST(Plan, StoredScalesGoToMultiplyOnlyWhereItTakesThemAsTheyLie) {
  using enum ElementType;
  DeviceTraits traits = TraitsOf({.capability = 90,
                                  .multiprocessors = 132,
                                  .f32_per_f64 = 2,
                                  .memory_bytes_per_second = 3000 * kGiB,
                                  .cublas = {12, 9, 0}},
                                 {});
  const auto tiling = [&](int64_t m, const std::optional<ViewSpec>& scale_a) {
    const auto sized = [](const ViewSpec& view) {
      return SizedView{view, CheckView("it", view).End() * SizeOf(view.type)};
    };
    ProductRequest request{
        .inputs = {sized({kF8E4M3, m, 8192}), sized({kF8E4M3, 8192, 8192, Layout::kColMajor})}};
    if (scale_a) request.inputs[kScaleA] = sized(*scale_a);
    request.inputs[kScaleB] = sized({kF32, 1, 8192});
    return ChooseTiling(Canonicalize(request), traits,
                        {{true, true, false, false, true, true}, true}, 16 * kGiB);
  };
  const ViewSpec column{kF32, 8192, 1};
  const Tiling fused = tiling(8192, column);
  EXPECT_TRUE(fused.fuses_scales && fused.single_piece);
  EXPECT_EQ(fused.scratch_bytes, 0);

  EXPECT_TRUE(tiling(8192, std::nullopt).finishes);
  EXPECT_TRUE(tiling(8191, ViewSpec{kF32, 8191, 1}).finishes);
  for (const ViewSpec& other :
       {ViewSpec{kF32, 1, 1}, ViewSpec{kBF16, 8192, 1},
        ViewSpec{.type = kF32, .rows = 8192, .cols = 1, .leading_dimension = 2},
        ViewSpec{.type = kF32, .rows = 8192, .cols = 1, .offset = 2}}) {
    EXPECT_TRUE(tiling(8192, other).finishes);
  }
  traits = TraitsOf(
      {.capability = 90, .multiprocessors = 132, .f32_per_f64 = 2, .cublas = {12, 8, 5}}, {});
  EXPECT_TRUE(tiling(8192, column).finishes);
}

TEST(Plan, AHugeStoredMatrixIsReadInShortSteps) {
  const Product product = Sized(ElementType::kF32, {1, 1 << 17, 1}, 1 << 17);
  for (const Operation& step : WarmSteps(product, GpuLikeTraits())) {
    EXPECT_LE(std::get<Multiply>(step).a.view.shape.elements() * 4, 4 * kGiB);
  }
}

TEST(Plan, TheCpuCutsKSoThatNothingIsPackedTwice) {
  DeviceTraits traits = CpuTraits();
  traits.kernel(ElementType::kF32).step_work = int64_t{1} << 34;
  const auto steps = WarmSteps(Sized(ElementType::kF32, {1, 4096, 4096}, 4096), traits);
  EXPECT_EQ(steps.size(), 4);
  for (const Operation& step : steps) {
    EXPECT_EQ(std::get<Multiply>(step).d.view.shape, (Shape{1, 4096, 4096}));
  }
}

TEST(Plan, ABudgetTooSmallForAnyTileIsNamed) {
  const Product product = Sized(ElementType::kI8, {1, 100, 100}, 100);
  EXPECT_ERROR(ChooseTiling(product, CopyingTraits(), {}, 1024), kTooLarge, "--device-memory");
}

}  // namespace
}  // namespace gemm::test
