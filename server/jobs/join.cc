#include "server/jobs/join.h"

#include <bit>
#include <utility>

#include "server/device/device.h"

namespace gemm {
namespace {

int64_t& Along(JoinAxis axis, Shape& shape) {
  if (axis == JoinAxis::kBatch) return shape.batch;
  return axis == JoinAxis::kRows ? shape.rows : shape.cols;
}

int64_t BytesOf(const Strided& view) { return view.shape.elements() * SizeOf(view.type); }

int64_t OwnBytes(const Product& product, JoinAxis axis) {
  int64_t bytes = BytesOf(product.d);
  for (const Input input : kInputs) {
    if (product.inputs[input] && input != SharedInput(axis)) {
      bytes += BytesOf(*product.inputs[input]);
    }
  }
  return bytes;
}

// The layouts of a member's own matrices are left out, since gathering evens them out.
JoinKey KeyOf(const JobRequest& job, JoinAxis axis) {
  JoinKey key{};
  size_t used = 0;
  const auto add = [&](auto... values) { ((key.at(used++) = static_cast<int64_t>(values)), ...); };
  const Product& product = job.product;
  Shape shape = product.d.shape;
  Along(axis, shape) = 0;
  add(axis, job.priority, shape.rows, shape.cols, product.k(), product.d.type, product.compute_type,
      product.finish_type, product.conjugate_a, product.conjugate_b, product.activation,
      product.tf32);
  for (const auto& view : product.inputs) add(view ? static_cast<int64_t>(view->type) : -1);
  for (const Scalar& scalar : {product.alpha, product.beta}) {
    add(IsInteger(product.finish_type) ? scalar.integer() : std::bit_cast<int64_t>(scalar.real()),
        std::bit_cast<int64_t>(scalar.imag()));
  }
  if (const std::optional<Input> shared = SharedInput(axis)) {
    const Strided& view = *product.inputs[*shared];
    add(reinterpret_cast<intptr_t>(job.inputs[*shared].get()), view.offset, view.row_stride,
        view.col_stride);
  }
  return key;
}

// A job whose matrices are large enough to be pipelined gains nothing. Nor does a batch repay
// copying much, on a device that would have used the matrices in place.
int64_t MostOwnBytes(JoinAxis axis, const DeviceTraits& traits) {
  const bool needless_copy = traits.shares_host_memory && axis == JoinAxis::kBatch;
  return traits.least_step_bytes / (needless_copy ? 32 : 1);
}

}  // namespace

std::optional<Input> SharedInput(JoinAxis axis) {
  if (axis == JoinAxis::kBatch) return std::nullopt;
  return axis == JoinAxis::kRows ? kB : kA;
}

int64_t MostGroupBytes(const DeviceTraits& traits) { return 8 * traits.least_step_bytes; }

std::vector<WayToJoin> WaysToJoin(const JobRequest& job, const DeviceTraits& traits) {
  const Product& product = job.product;
  if (job.reproducible || product.k() == 0 || product.d.shape.batch != 1) return {};
  const auto is_lent = [](const BufferPtr& buffer) { return buffer && buffer->lent(); };
  if (std::ranges::any_of(job.inputs, is_lent) || !job.result()->reachable()) return {};
  std::array axes = {JoinAxis::kRows, JoinAxis::kCols, JoinAxis::kBatch};
  if (BytesOf(*product.inputs[kA]) > BytesOf(*product.inputs[kB])) std::swap(axes[0], axes[1]);
  std::vector<WayToJoin> ways;
  for (const JoinAxis axis : axes) {
    const std::optional<Input> shared = SharedInput(axis);
    if (shared && !job.inputs[*shared]->reusable()) continue;
    const int64_t own_bytes = OwnBytes(product, axis);
    if (own_bytes > MostOwnBytes(axis, traits)) continue;
    ways.push_back({axis, KeyOf(job, axis), own_bytes,
                    shared && BytesOf(*product.inputs[*shared]) >= MostGroupBytes(traits)});
  }
  return ways;
}

JoinedProduct Join(std::span<const JobRequest* const> members, JoinAxis axis) {
  JoinedProduct joined{.product = members.front()->product};
  Product& product = joined.product;
  const auto extent_of = [&](const JobRequest* member) {
    Shape shape = member->product.d.shape;
    return Along(axis, shape);
  };
  int64_t extent = 0;
  for (const JobRequest* member : members) extent += extent_of(member);

  // Each member's part is contiguous.
  const auto pack = [&](Strided& view, Layout layout_in_batch) {
    Shape shape = view.shape;
    Along(axis, shape) = extent;
    const Layout stacked = axis == JoinAxis::kRows ? Layout::kRowMajor : Layout::kColMajor;
    view = Strided::Packed(view.type, shape, axis == JoinAxis::kBatch ? layout_in_batch : stacked,
                           joined.block_bytes / SizeOf(view.type));
    joined.block_bytes += RoundUp(BytesOf(view), Allocator::kAlignment);
  };
  const auto is_own = [&](Input input) {
    return product.inputs[input] && input != SharedInput(axis);
  };
  pack(product.d, product.d.layout());
  for (const Input input : kInputs) {
    if (!is_own(input)) continue;
    Strided& view = *product.inputs[input];
    pack(view, (input <= kB ? view : product.d).layout());
  }
  const auto [batch, rows, cols] = product.d.shape;
  product.result = {.type = product.d.type,
                    .rows = rows,
                    .cols = cols,
                    .layout = product.d.layout(),
                    .batch = batch};

  joined.parts.reserve(members.size());
  Shape origin;
  for (const JobRequest* member : members) {
    JoinedProduct::Part& part = joined.parts.emplace_back();
    part.d = product.d.Block(origin, member->product.d.shape);
    for (const Input input : kInputs) {
      if (!is_own(input)) continue;
      part.inputs[input] =
          product.inputs[input]->Block(origin, member->product.inputs[input]->shape);
    }
    Along(axis, origin) += extent_of(member);
  }
  return joined;
}

}  // namespace gemm
