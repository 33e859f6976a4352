#include "tests/fuzz/step_checker.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "common/matrix/view_check.h"
#include "tests/server/engine/plan_checker.h"

namespace gemm::test {
namespace {

__int128_t ExactCount(const Shape& shape) {
  return __int128_t{shape.batch} * shape.rows * shape.cols;
}

}  // namespace

bool LiesInside(const Strided& view, int64_t bytes) {
  __int128_t last = view.offset;
  for (const auto& [extent, stride] :
       {std::pair{view.shape.batch, view.batch_stride}, std::pair{view.shape.rows, view.row_stride},
        std::pair{view.shape.cols, view.col_stride}}) {
    if (extent < 1 || stride < 0 || last > bytes) return false;
    last += __int128_t{extent - 1} * stride;
  }
  return view.offset >= 0 && last < bytes / SizeOf(view.type);
}

StepChecker::StepChecker(const ProductRequest& request, const Tiling& tiling,
                         const DeviceTraits& traits, const Residency& residency, bool cold)
    : tiling_(tiling), traits_(traits) {
  const Place host = traits.shares_host_memory ? Place::kDevice : Place::kHost;
  addresses_.output =
      Add({"D", request.output->buffer_bytes, residency.output ? Place::kDevice : host, true});
  addresses_.scratch = Add({"the scratch memory", tiling.scratch_bytes, Place::kDevice, true});
  for (const Input input : kInputs) {
    if (!tiling.product.inputs[input]) continue;
    const int64_t bytes = request.inputs[input]->buffer_bytes;
    Addresses::Source& source = addresses_.inputs[input];
    source.host = Add({kInputNames[input], bytes, host, false});
    if (!residency.inputs[input] || traits.shares_host_memory) continue;
    source.device = Add({"a replica", bytes, Place::kDevice, cold});
    source.bytes_to_fill = cold ? bytes : 0;
  }
  for (const Factor& factor : tiling.factors) {
    if (!factor.form) continue;
    EXPECT_TRUE(residency.keeps_form[factor.input]);
    Addresses::Source& source = addresses_.inputs[factor.input];
    source.form = Add({"a form", factor.form->bytes(), Place::kDevice, cold});
    source.must_make_form = cold;
  }
}

std::byte* StepChecker::Add(const Memory& memory) {
  bytes_ += static_cast<double>(memory.bytes);
  return reinterpret_cast<std::byte*>(&memories_.emplace_back(memory));
}

void StepChecker::Check(const Step& step) {
  EXPECT_EQ(step.number, steps_++);
  for (const int64_t earlier : step.after) EXPECT_LT(earlier, step.number);
  if (const auto* upload = std::get_if<Upload>(&step.operation)) {
    CheckCopy(upload->to, Place::kDevice, upload->from, Place::kHost);
  } else if (const auto* download = std::get_if<Download>(&step.operation)) {
    CheckCopy(download->to, Place::kHost, download->from, Place::kDevice);
  } else if (const auto* repack = std::get_if<Repack>(&step.operation)) {
    CheckRepack(*repack);
  } else if (const auto* split = std::get_if<SplitPlanes>(&step.operation)) {
    const Shape& from = split->from.view.shape;
    Read(split->from);
    Write(BytesOfPlanes(split->to, split->type, split->of_b));
    EXPECT_EQ(split->to.view.shape,
              (Shape{from.batch, tiling_.Padded(from.rows), tiling_.Padded(from.cols)}));
  } else if (const auto* multiply = std::get_if<Multiply>(&step.operation)) {
    CheckMultiply(*multiply);
  } else {
    CheckFinish(std::get<Finish>(step.operation));
  }
}

void StepChecker::Read(const Tile& tile, Place place) {
  ASSERT_TRUE(tile);
  const Memory& memory = *reinterpret_cast<const Memory*>(tile.base);
  ASSERT_TRUE(LiesInside(tile.view, memory.bytes))
      << "a " << ToText(tile.view.shape) << " tile leaves " << memory.name;
  EXPECT_EQ(memory.place, place) << memory.name;
  bytes_ += static_cast<double>(ExactCount(tile.view.shape) * SizeOf(tile.view.type));
}

void StepChecker::Write(const Tile& tile, Place place) {
  ASSERT_TRUE(tile);
  Read(tile, place);
  const Memory& memory = *reinterpret_cast<const Memory*>(tile.base);
  EXPECT_TRUE(memory.writable) << memory.name;
  if (tile.base == addresses_.output) written_ += ExactCount(tile.view.shape);
}

void StepChecker::CheckCopy(const Tile& to, Place to_place, const Tile& from, Place from_place) {
  Read(from, from_place);
  Write(to, to_place);
  ASSERT_EQ(to.view.type, from.view.type);
  ASSERT_EQ(to.view.shape, from.view.shape);
  const CopyRuns runs = FindRuns(to.view, from.view);
  __int128_t bytes = runs.run_bytes;
  for (const CopyRuns::Repeat& repeat : runs.repeats) bytes *= repeat.count;
  EXPECT_TRUE(bytes == ExactCount(to.view.shape) * SizeOf(to.view.type));
  // Replicas are filled in steps of their own size, and a panel is never below the least.
  const bool fills = std::ranges::count(addresses_.inputs, to.base, &Addresses::Source::device) > 0;
  const int64_t least =
      tiling_.Padded(traits_.least_panel) * tiling_.multiple * SizeOf(to.view.type);
  EXPECT_LE(static_cast<double>(bytes),
            fills ? 64 * kMiB : std::max(traits_.most_step_bytes, least));
}

void StepChecker::CheckRepack(const Repack& op) {
  Read(op.from);
  Write(op.to);
  EXPECT_EQ(op.to.view.shape.batch, op.from.view.shape.batch);
  EXPECT_GE(op.to.view.shape.rows, op.from.view.shape.rows);
  EXPECT_GE(op.to.view.shape.cols, op.from.view.shape.cols);
  EXPECT_TRUE(Holds(op.to.view.type, op.round_to));
}

void StepChecker::CheckMultiply(const Multiply& op) {
  for (const Tile& factor : FactorsRead(op)) Read(factor);
  for (const Tile& scale : {op.scale_a, op.scale_b}) {
    if (scale) Read(scale);
  }
  if (op.accumulate) {
    Read(op.d);
  } else {
    Write(op.d);
  }
  ExpectKernelTakes(tiling_.kernel, op);
  const ElementType compute_type = tiling_.product.compute_type;
  const Strided& d = op.d.view;
  EXPECT_TRUE(d.type == SumType(compute_type) ||
              (d.type == tiling_.kernel.narrow_type && !op.accumulate));
  EXPECT_TRUE(!IsInteger(compute_type) || op.alpha == 1);
  EXPECT_LE(d.shape.batch, traits_.max_batch);
  const int64_t depth = op.a.view.shape.cols;
  const __int128_t work = ExactCount(d.shape) * depth;
  const int64_t least = tiling_.multiple * tiling_.multiple * depth;
  EXPECT_LE(static_cast<double>(work), std::max(2 * tiling_.kernel.step_work, least));
  work_ += work;
}

void StepChecker::CheckFinish(const Finish& op) {
  for (const Tile& term : {op.sums, op.c, op.bias, op.scale_a, op.scale_b}) {
    if (!term) continue;
    Read(term);
    EXPECT_EQ(term.view.shape, op.d.view.shape);
  }
  Write(op.d);
}

void StepChecker::ExpectComplete() const {
  const Product& product = tiling_.product;
  const __int128_t elements = product.d.shape.empty() ? 0 : ExactCount(product.d.shape);
  EXPECT_TRUE(written_ == elements);
  // Padding is multiplied too.
  EXPECT_TRUE(tiling_.multiple == 1 ? work_ == elements * product.k()
                                    : work_ >= elements * product.k());
}

}  // namespace gemm::test
