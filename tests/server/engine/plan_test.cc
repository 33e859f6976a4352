#include "server/engine/plan.h"

#include <map>

#include "common/view_check.h"
#include "server/device/cpu/cpu_device.h"
#include "tests/server/engine/plan_checker.h"
#include "tests/support/errors.h"
#include "tests/support/test_device.h"
#include "tests/support/test_product.h"

namespace gemm::test {
namespace {

DeviceTraits RandomTraits(Random& random) {
  DeviceTraits traits = random.OneIn(4) ? CpuTraits() : CopyingTraits();
  if (!random.OneIn(4)) traits = WithTinySteps(traits);
  for (const ElementType type : kElementTypes) {
    Kernel& kernel = traits.kernel(type);
    if (random.OneIn(2)) kernel.operand_type = type;
    if (random.OneIn(2) && !IsInteger(type)) kernel.narrow_type = DefaultResultType(type);
    if (random.OneIn(4)) kernel.max_edge = 32;
    kernel.step_work = int64_t{1} << random.Between(12, 24);
  }
  return traits;
}

TEST(Plan, WritesEachElementOnceWithinItsBudgetAndWithoutRaces) {
  Random random(1);
  std::map<std::string, int> seen;
  for (int i = 0; i < 1500 && !HasFailure(); ++i) {
    const TestProduct test = RandomProduct(random.From(kElementTypes), 0, 70, random);
    SCOPED_TRACE(Cat("case ", i, "\n", test.Describe()));
    const DeviceTraits traits = RandomTraits(random);
    const Residency residency{test.stored, traits.shares_host_memory};
    const int64_t budget = kLeastDeviceBudget * random.From({1, 1, 2, 100});
    const Tiling tiling = ChooseTiling(Canonicalize(test.Request()), traits, residency, budget);
    EXPECT_LE(tiling.scratch_bytes, budget);

    PlanChecker checker(test.Request(), tiling, residency);
    Plan plan(tiling, checker.addresses());
    while (const std::optional<Step> step = plan.Next()) checker.Follow(*step);
    checker.ExpectResultWrittenOnce();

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
  int64_t uploaded_before_first_download = 0;
  while (const std::optional<Step> step = plan.Next()) {
    if (const auto* upload = std::get_if<Upload>(&step->operation)) {
      EXPECT_EQ(step->queue, kUploadQueue);
      uploaded += upload->to.view.shape.elements();
    } else if (const auto* download = std::get_if<Download>(&step->operation)) {
      EXPECT_EQ(step->queue, kDownloadQueue);
      if (downloaded == 0) uploaded_before_first_download = uploaded;
      downloaded += download->to.view.shape.elements();
    } else {
      EXPECT_TRUE(std::holds_alternative<Multiply>(step->operation));
    }
  }
  EXPECT_EQ(uploaded, 2 * 8192 * 8192);
  EXPECT_EQ(downloaded, 8192 * 8192);
  EXPECT_LE(uploaded_before_first_download, uploaded / 16);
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

TEST(Plan, ABudgetTooSmallForAnyTileIsNamed) {
  const Product product = Sized(ElementType::kI8, {1, 100, 100}, 100);
  EXPECT_ERROR(ChooseTiling(product, CopyingTraits(), {}, 1024), kTooLarge, "--device-memory");
}

}  // namespace
}  // namespace gemm::test
