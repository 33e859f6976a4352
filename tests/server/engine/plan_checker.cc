#include "tests/server/engine/plan_checker.h"

#include <algorithm>

#include "server/device/planes.h"
#include "tests/support/test_matrix.h"

namespace gemm::test {

Tile BytesOfPlanes(const Tile& planes, ElementType type, bool of_b) {
  const Strided& view = planes.view;
  EXPECT_EQ((view.shape.rows | view.shape.cols) % kPlaneMultiple, 0);
  EXPECT_EQ((view.offset | view.row_stride | view.batch_stride) % kChunkBytes, 0);
  const int64_t rows_in_a_band = kBandRows / RealRows(type, of_b);
  return {planes.base,
          {.type = ElementType::kI8,
           .shape = {view.shape.batch, view.shape.rows / rows_in_a_band,
                     view.shape.cols * view.col_stride},
           .offset = view.offset,
           .batch_stride = view.batch_stride,
           .row_stride = view.row_stride * rows_in_a_band,
           .col_stride = 1}};
}

std::array<Tile, 2> FactorsRead(const Multiply& op) {
  if (!op.planes) return {op.a, op.b};
  return {BytesOfPlanes(op.a, op.d.view.type, false),
          BytesOfPlanes(op.b.Transposed(), op.d.view.type, true)};
}

PlanChecker::PlanChecker(const ProductRequest& request, const Tiling& tiling,
                         const Residency& residency)
    : tiling_(tiling) {
  addresses_.output = Add(request.output->buffer_bytes, false);
  addresses_.scratch = Add(tiling.scratch_bytes, false);
  for (const Input input : kInputs) {
    if (!tiling.product.inputs[input]) continue;
    const int64_t bytes = request.inputs[input]->buffer_bytes;
    Addresses::Source& source = addresses_.inputs[input];
    source.host = Add(bytes, true);
    if (!residency.inputs[input]) continue;
    const bool fill = input != kB;
    source.device = Add(bytes, !fill);
    source.bytes_to_fill = fill ? bytes : 0;
  }
  for (const Factor& factor : tiling.factors) {
    if (!factor.form) continue;
    addresses_.inputs[factor.input].form = Add(factor.form->bytes(), false);
    addresses_.inputs[factor.input].must_make_form = true;
  }
}

std::byte* PlanChecker::Add(int64_t bytes, bool is_input) {
  memories_.push_back({std::vector<Byte>(bytes), is_input});
  return memories_.back().base();
}

void PlanChecker::Follow(const Step& step) {
  ASSERT_EQ(step.number, std::ssize(clocks_));
  queue_ = step.queue;
  Clock clock = kNever;
  for (const int64_t earlier : {latest_[queue_], step.after[0], step.after[1]}) {
    if (earlier == kNoStep) continue;
    ASSERT_LT(earlier, step.number);
    std::ranges::transform(clock, clocks_[earlier], clock.begin(), std::ranges::max);
  }
  clock[queue_] = latest_[queue_] = step.number;
  clocks_.push_back(clock);

  std::visit(
      [&]<class Op>(const Op& op) {
        if constexpr (std::is_same_v<Op, Multiply>) {
          ExpectKernelTakes(tiling_.kernel, op);
          const auto [a, b] = FactorsRead(op);
          for (const Tile& tile : {a, b, op.scale_a, op.scale_b, op.accumulate ? op.d : Tile{}})
            Touch(tile, false);
          Touch(op.d, true);
        } else if constexpr (std::is_same_v<Op, Finish>) {
          for (const Tile& tile : {op.sums, op.c, op.bias, op.scale_a, op.scale_b})
            Touch(tile, false);
          Touch(op.d, true);
        } else if constexpr (std::is_same_v<Op, SplitPlanes>) {
          Touch(op.from, false);
          Touch(BytesOfPlanes(op.to, op.type, op.of_b), true);
        } else if constexpr (!requires { op.to; }) {
          ADD_FAILURE() << "a product's plan has no such operation";
        } else {
          if (!std::is_same_v<Op, Repack>) {
            EXPECT_EQ(op.to.view.shape, op.from.view.shape);
            EXPECT_EQ(op.to.view.type, op.from.view.type);
          }
          Touch(op.from, false);
          Touch(op.to, true);
        }
      },
      step.operation);
}

void PlanChecker::Touch(const Tile& tile, bool write) {
  if (!tile) return;
  Memory& memory = *reinterpret_cast<Memory*>(tile.base);
  const int64_t size = SizeOf(tile.view.type);
  ASSERT_FALSE(tile.view.shape.empty());
  ASSERT_GE(tile.view.offset, 0);
  ASSERT_LE(tile.view.End() * size, std::ssize(memory.bytes));
  ASSERT_FALSE(write && memory.is_input);
  if (memory.is_input) return;

  const Clock& now = clocks_.back();
  const auto over = [&](const Clock& then) {
    return std::ranges::equal(then, now, std::less_equal());
  };
  bool races = false;
  bool unwritten = false;
  ForEachIndex(tile.view.shape, [&](const Shape& at) {
    for (Byte& byte : std::span(memory.bytes).subspan(tile.view.Index(at) * size, size)) {
      races = races || !over(byte.written) || (write && !over(byte.read));
      unwritten = unwritten || (!write && byte.writes == 0);
      (write ? byte.written : byte.read)[queue_] = now[queue_];
      byte.writes += write ? 1 : 0;
    }
  });
  EXPECT_FALSE(races) << "step " << now[queue_];
  EXPECT_FALSE(unwritten) << "step " << now[queue_];
}

void PlanChecker::ExpectResultWrittenOnce() const {
  const std::vector<Byte>& bytes = memories_.front().bytes;
  const Strided& d = tiling_.product.d;
  std::vector<int> expected(bytes.size());
  // An empty D may have extents that are too long to count through.
  ForEachIndex(d.shape.empty() ? Shape{} : d.shape, [&](const Shape& at) {
    std::fill_n(&expected.at(d.Index(at) * SizeOf(d.type)), SizeOf(d.type), 1);
  });
  EXPECT_TRUE(std::ranges::equal(bytes, expected, {}, &Byte::writes));
}

bool FollowPlan(const Tiling& tiling, PlanChecker& checker) {
  Plan plan(tiling, checker.addresses());
  bool summed_in_result = false;
  while (std::optional<Step> step = plan.Next()) {
    const auto* op = std::get_if<Multiply>(&step->operation);
    if (op != nullptr && op->accumulate && op->d.base == checker.addresses().output) {
      summed_in_result = true;
      const auto [a, b] = FactorsRead(*op);
      step->operation =
          Finish{.d = {}, .sums = op->d, .c = a, .bias = b, .finish_type = op->d.view.type};
    }
    checker.Follow(*step);
  }
  return summed_in_result;
}

void ExpectKernelTakes(const Kernel& kernel, const Multiply& op) {
  const Shape& d = op.d.view.shape;
  EXPECT_EQ(op.planes, kernel.planes);
  if (op.planes) {
    const int64_t k = op.a.view.shape.cols;
    EXPECT_EQ(op.a.view.shape, (Shape{d.batch, RoundUp(d.rows, kPlaneMultiple), k}));
    EXPECT_EQ(op.b.view.shape, (Shape{d.batch, k, RoundUp(d.cols, kPlaneMultiple)}));
    EXPECT_EQ(op.d.view.type, kernel.operand_type);
    EXPECT_EQ(op.d.view.layout(), Layout::kRowMajor);
    EXPECT_EQ(op.alpha.imag(), 0);
    EXPECT_FALSE(op.tf32 || op.scale_a);
    return;
  }
  EXPECT_EQ(op.a.view.shape, (Shape{d.batch, d.rows, op.b.view.shape.rows}));
  EXPECT_EQ(op.b.view.shape, (Shape{d.batch, op.a.view.shape.cols, d.cols}));
  EXPECT_EQ(op.a.view.type, kernel.operand_type);
  EXPECT_EQ(op.b.view.type, kernel.operand_type);
  EXPECT_EQ(op.d.view.layout(), Layout::kRowMajor);
  if (kernel.k_contiguous) {
    EXPECT_EQ(op.a.view.layout(), Layout::kRowMajor);
    EXPECT_EQ(op.b.view.layout(), Layout::kColMajor);
  }
  for (const Strided& view : {op.a.view, op.b.view, op.d.view}) {
    EXPECT_LE(std::max(view.shape.rows, view.shape.cols), kernel.max_edge);
    EXPECT_LT(view.leading_dimension(), kLeadingBytesLimit / SizeOf(view.type));
    EXPECT_EQ((view.shape.rows | view.shape.cols | view.offset | view.leading_dimension() |
               view.batch_stride) %
                  kernel.multiple,
              0);
  }
  ASSERT_EQ(static_cast<bool>(op.scale_a), static_cast<bool>(op.scale_b));
  if (!op.scale_a) return;
  EXPECT_TRUE(kernel.takes_scales && !op.accumulate && d.batch == 1);
  for (const Strided& scale : {op.scale_a.view, op.scale_b.view}) {
    EXPECT_EQ(scale.type, ElementType::kF32);
    EXPECT_EQ(scale.shape, d);
    EXPECT_EQ(scale.offset * SizeOf(scale.type) % kScaleAlignment, 0);
  }
  for (const Strided& column : {op.scale_a.view, op.scale_b.view.Transposed()}) {
    EXPECT_EQ(column.row_stride, 1);
    EXPECT_EQ(column.col_stride, 0);
  }
}

}  // namespace gemm::test
