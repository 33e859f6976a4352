// A request from a hostile client, through Canonicalize, ChooseTiling and Plan.
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <utility>

#include "common/matrix/view_check.h"
#include "server/engine/fold.h"
#include "tests/fuzz/any_request.h"
#include "tests/fuzz/step_checker.h"
#include "tests/fuzz/targets.h"
#include "tests/server/engine/plan_checker.h"
#include "tests/support/always_splitting.h"

namespace gemm::test {
namespace {

constexpr double kMostBytesToFollow = 192 * kKiB;

// Planning holds up the scheduler's only thread. This is CPU time, with room for the sanitizers.
constexpr std::chrono::milliseconds kMostPlanningTime(500);

std::chrono::nanoseconds ThreadTime() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

// The kernels of the CPU and of every GPU are among these.
Kernel AnyKernel(Choices& choices, ElementType type, int64_t step_bytes) {
  Kernel kernel{.operand_type = choices.OneIn(2) ? SumType(type) : type};
  if (SizeOf(type) < 4 && choices.OneIn(2)) {
    kernel.multiple = 16 / SizeOf(type);
    kernel.k_contiguous = SizeOf(type) == 1;
    kernel.takes_scales = !IsInteger(type);
  } else if (SizeOf(type) < 4 && !IsInteger(type) && choices.OneIn(2)) {
    kernel.operand_type = type == ElementType::kBF16 ? type : ElementType::kF16;
    kernel.fast_multiple = 8;
  }
  if (!IsInteger(type) && choices.OneIn(2)) {
    kernel.narrow_type = choices.From({DefaultResultType(type), kernel.operand_type});
  }
  kernel.max_edge = choices.From<int64_t>({kernel.max_edge, kernel.max_edge, 65536, 32});
  kernel.step_work =
      choices.OneIn(4) ? choices.PowerOfTwo(12, 40) : step_bytes << choices.Between(1, 14);
  kernel.step_work *= choices.From({1, 1, 3});  // A CPU's goes by its cores.
  return kernel;
}

DeviceTraits AnyTraits(Choices& choices, ElementType type) {
  DeviceTraits traits{.shares_host_memory = choices.OneIn(4)};
  traits.local_speedup = choices.From({64, 4});
  traits.least_slab = choices.From<int64_t>({traits.least_slab, 512, 16});
  if (choices.OneIn(2)) {  // Small products are then cut up as large ones are.
    traits.least_step_bytes = choices.PowerOfTwo(8, 11);
    traits.most_step_bytes = traits.least_step_bytes * choices.From({8, 32});
    traits.least_panel = choices.From({16, 4});
    traits.max_batch = choices.From({3, 64});
  }
  traits.kernel(type) = AnyKernel(choices, type, traits.most_step_bytes);
  if (choices.OneIn(2)) {
    traits = AlwaysSplitting(traits);
    traits.always_splits = choices.OneIn(2);
  }
  return traits;
}

Residency AnyResidency(Choices& choices, const DeviceTraits& traits) {
  if (choices.OneIn(3) && !traits.shares_host_memory) return {};
  Residency residency{.output = choices.OneIn(2) || traits.shares_host_memory};
  for (const Input input : kInputs) {
    residency.inputs[input] = choices.OneIn(2) || traits.shares_host_memory;
    residency.keeps_form[input] = choices.OneIn(2) && residency.inputs[input] && input <= kB;
  }
  return residency;
}

int64_t AnyBudget(Choices& choices) {
  if (choices.OneIn(8)) return static_cast<int64_t>(choices.Bits(2)) >> choices.Between(0, 4);
  const int64_t budget = choices.OneIn(3) ? kLeastDeviceBudget : choices.PowerOfTwo(16, 55);
  return budget + (budget / 8 * choices.Between(0, 7));
}

// Where view.h says that an element is. An extent of 1 is broadcast.
__int128_t PlaceOf(const ViewSpec& view, const Shape& at) {
  const bool by_rows = view.layout == Layout::kRowMajor;
  const int64_t row = view.rows == 1 ? 0 : at.rows;
  const int64_t col = view.cols == 1 ? 0 : at.cols;
  const int64_t inner = by_rows ? view.cols : view.rows;
  const __int128_t leading = view.leading_dimension != 0 ? view.leading_dimension : inner;
  const __int128_t stride =
      view.batch_stride != 0 ? view.batch_stride : leading * (by_rows ? view.rows : view.cols);
  return view.offset + (view.batch == 1 ? 0 : at.batch * stride) +
         (by_rows ? (row * leading) + col : (col * leading) + row);
}

void ExpectSameElements(std::string_view name, const Strided& view, const SizedView& given,
                        bool transposed) {
  ASSERT_TRUE(LiesInside(view, given.buffer_bytes)) << name;
  EXPECT_EQ(view.type, given.view.type) << name;
  const auto [batch, rows, cols] = view.shape;
  for (const Shape& at :
       {Shape{}, Shape{batch - 1, 0, 0}, Shape{0, rows - 1, 0}, Shape{0, 0, cols - 1}}) {
    const Shape there = transposed ? Shape{at.batch, at.cols, at.rows} : at;
    EXPECT_TRUE(view.Index(at) == PlaceOf(given.view, there)) << name << " at " << ToText(at);
  }
}

void ExpectCanonical(const ProductRequest& request, const Product& product) {
  const Shape& d = product.d.shape;
  if (!d.empty()) ExpectSameElements("D", product.d, *request.output, false);
  const PerInput<Shape> shapes = {
      Shape{d.batch, d.rows, product.k()}, Shape{d.batch, product.k(), d.cols}, d, d, d, d};
  const auto is_column = [&](Input input) {
    return request.inputs[input] && request.inputs[input]->view.rows != 1;
  };
  const PerInput<bool> transposed = {request.settings.transpose_a,
                                     request.settings.transpose_b,
                                     false,
                                     is_column(kBias),
                                     !is_column(kScaleA),
                                     is_column(kScaleB)};
  for (const Input input : kInputs) {
    const std::optional<Strided>& view = product.inputs[input];
    if (!view) continue;
    EXPECT_EQ(view->shape, shapes[input]) << kInputNames[input];
    ExpectSameElements(kInputNames[input], *view, *request.inputs[input], transposed[input]);
  }
  for (const Scalar& scalar : {product.alpha, product.beta}) {
    EXPECT_TRUE(scalar.is_integer() || !IsInteger(product.finish_type));
    EXPECT_TRUE(scalar.imag() == 0 || IsComplex(product.finish_type));
    EXPECT_TRUE(product.finish_type != ElementType::kI32 ||
                std::in_range<int32_t>(scalar.integer()));
  }
}

// The same elements lie in the same order in a stack of matrices as in their batch.
void ExpectFoldedRightly(const Product& product) {
  const Product folded = FoldBatch(product);
  if (folded.d.shape == product.d.shape) return;
  const bool tall = folded.d.shape.rows != product.d.shape.rows;
  const auto expect = [&](const Strided& stack, const Strided& view, bool shared) {
    const auto [batch, rows, cols] = view.shape;
    for (const Shape& at : {Shape{batch - 1, 0, 0}, Shape{0, rows - 1, 0}, Shape{0, 0, cols - 1}}) {
      const int64_t before = shared ? 0 : at.batch;
      EXPECT_EQ(view.Index(at), stack.Index(tall ? Shape{0, (before * rows) + at.rows, at.cols}
                                                 : Shape{0, at.rows, (before * cols) + at.cols}));
    }
  };
  expect(folded.d, product.d, false);
  for (const Input input : kInputs) {
    if (!product.inputs[input]) continue;
    expect(*folded.inputs[input], *product.inputs[input], input == (tall ? kB : kA));
  }
}

PlanDepth PlanAnywhere(Choices& choices, const ProductRequest& request, const Product& product) {
  const DeviceTraits traits = AnyTraits(choices, product.compute_type);
  Residency residency = AnyResidency(choices, traits);
  const int64_t budget = AnyBudget(choices);
  residency.may_split = budget >= traits.least_split_budget;
  const std::chrono::nanoseconds start = ThreadTime();
  Tiling tiling;
  try {
    tiling = ChooseTiling(product, traits, residency, budget);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kTooLarge) << error.what();
    EXPECT_LT(budget, kLeastDeviceBudget) << error.what();
    return PlanDepth::kTooLarge;
  }
  EXPECT_GE(tiling.scratch_bytes, 0);
  EXPECT_LE(tiling.scratch_bytes, budget);

  StepChecker steps(request, tiling, traits, residency, choices.OneIn(4));
  const int most_steps = choices.OneIn(16) ? 5000 : 200;
  Plan plan(tiling, steps.addresses());
  std::optional<Step> step = plan.Next();
  for (; step && step->number < most_steps; step = plan.Next()) {
    steps.Check(*step);
    if (testing::Test::HasFailure()) break;
  }
  EXPECT_LT((ThreadTime() - start) / std::chrono::milliseconds(1), kMostPlanningTime.count());
  if (step) return PlanDepth::kFirstSteps;
  steps.ExpectComplete();
  if (steps.bytes() > kMostBytesToFollow) return PlanDepth::kEveryStep;

  PlanChecker bytes(request, tiling, residency);
  FollowPlan(tiling, bytes);
  bytes.ExpectResultWrittenOnce();
  return PlanDepth::kEveryByte;
}

}  // namespace

PlanDepth FuzzPlan(std::span<const uint8_t> bytes) {
  // The device has bytes of its own, so that it stays the same when the request changes.
  const size_t device_bytes = std::min<size_t>(bytes.size(), 32);
  Choices device(bytes.first(device_bytes));
  Choices client(bytes.subspan(device_bytes));
  ProductRequest request = AnyRequest(client);
  Product product;
  try {
    product = Canonicalize(request);
  } catch (const Error& error) {
    EXPECT_TRUE(error.code() == ErrorCode::kInvalidArgument || error.code() == ErrorCode::kTooLarge)
        << error.what();
    return PlanDepth::kRefused;
  }
  if (!request.output) request.output = {product.result, PackedBytes("D", product.result)};
  ExpectCanonical(request, product);
  ExpectFoldedRightly(product);
  return PlanAnywhere(device, request, product);
}

}  // namespace gemm::test
