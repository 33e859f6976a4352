#include "server/jobs/join.h"

#include <algorithm>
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
class KeyWriter {
 public:
  void operator()(auto... values) { ((key.at(used_++) = static_cast<int64_t>(values)), ...); }

  void AddShared(const BufferPtr& buffer, const Strided& view) {
    (*this)(reinterpret_cast<intptr_t>(buffer.get()), view.offset, view.row_stride,
            view.col_stride);
  }

  JoinKey key{};

 private:
  size_t used_ = 0;
};

JoinKey KeyOf(const JobRequest& job, JoinAxis axis) {
  KeyWriter add;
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
    add.AddShared(job.inputs[*shared], *product.inputs[*shared]);
  }
  return add.key;
}

// A group finds the largest k of its members, so they may differ only where that costs little.
JoinKey KeyOfSearch(const JobRequest& job) {
  constexpr int64_t kNoAxis = -1;
  constexpr uint64_t kSmallK = 127;
  const Search& search = *job.search;
  KeyWriter add;
  add(kNoAxis, job.priority, search.metric, search.rows(kCorpus), search.depth(),
      std::bit_width(std::max(static_cast<uint64_t>(search.k - 1), kSmallK)));
  for (const auto& view : search.views) add(view ? static_cast<int64_t>(view->type) : -1);
  for (const double scale : search.scales) add(std::bit_cast<int64_t>(scale));
  for (const size_t shared : {kCorpus, kCorpusScale}) {
    if (job.inputs[shared]) add.AddShared(job.inputs[shared], search.view(shared));
  }
  return add.key;
}

// A job whose matrices are large enough to be pipelined gains nothing. Nor does a batch repay
// copying much, on a device that would have used the matrices in place.
int64_t MostOwnBytes(JoinAxis axis, const DeviceTraits& traits) {
  const bool needless_copy = traits.shares_host_memory && axis == JoinAxis::kBatch;
  return traits.least_step_bytes / (needless_copy ? 32 : 1);
}

// Joining by columns would mix the members' candidates.
std::vector<WayToJoin> WaysToJoinSearch(const JobRequest& job, const DeviceTraits& traits) {
  const Search& search = *job.search;
  const BufferPtr& scale = job.inputs[kCorpusScale];
  const int64_t own_bytes = BytesOf(search.view(kQueries)) + (2 * BytesOf(search.view(kIndices)));
  if (own_bytes == 0 || own_bytes > MostOwnBytes(JoinAxis::kRows, traits) ||
      !job.inputs[kCorpus]->reusable() || (scale && !scale->reusable())) {
    return {};
  }
  return {{JoinAxis::kRows, KeyOfSearch(job), own_bytes,
           BytesOf(search.view(kCorpus)) >= MostGroupBytes(traits)}};
}

// Gives each of the members' matrices its place in the block.
class Joiner {
 public:
  Joiner(std::span<const JobRequest* const> members, JoinAxis axis)
      : members_(members), axis_(axis) {
    const JobRequest& first = *members.front();
    JobRequest& request = joined_.request;
    request.may_split = std::ranges::all_of(members, &JobRequest::may_split);
    request.outputs.resize(first.outputs.size());
    request.inputs = first.inputs;
    for (size_t input = 0; input < first.inputs.size(); ++input) {
      if (IsOwnInput(first, axis, input)) request.inputs[input].reset();
    }
  }

  JoinedJob JoinProducts() && {
    Product& product = joined_.request.product = members_.front()->product;
    const Layout stacked = axis_ == JoinAxis::kRows ? Layout::kRowMajor : Layout::kColMajor;
    const auto layout_for = [&](const Strided& view) {
      return axis_ == JoinAxis::kBatch ? view.layout() : stacked;
    };
    product.d = Stack(kResult, product.d, layout_for(product.d));
    for (const Input input : kInputs) {
      if (!IsOwnInput(*members_.front(), axis_, input)) continue;
      Strided& view = product.inputs[input].value();
      view = Stack(input, view, layout_for(input <= kB ? view : product.d));
    }
    const auto [batch, rows, cols] = product.d.shape;
    product.result = {.type = product.d.type,
                      .rows = rows,
                      .cols = cols,
                      .layout = product.d.layout(),
                      .batch = batch};
    return std::move(joined_);
  }

  JoinedJob JoinSearches() && {
    const auto k_of = [](const JobRequest* member) { return member->search->k; };
    const auto search = std::make_shared<Search>(*std::ranges::max(members_, {}, k_of)->search);
    for (const size_t matrix : {kQueries, kQueryScale, kScores, kIndices}) {
      std::optional<Strided>& view = search->views.at(matrix);
      if (view) view = Stack(matrix, *view, Layout::kRowMajor);
    }
    joined_.request.search = search;
    return std::move(joined_);
  }

 private:
  static const Strided& ViewOf(const JobRequest& job, size_t matrix) {
    if (job.search) return job.search->view(matrix);
    return matrix == kResult ? job.product.d : job.product.inputs.at(matrix).value();
  }

  // Room for all of the members' views, which are at most as wide as `like`. Each is contiguous.
  Strided Stack(size_t matrix, const Strided& like, Layout layout) {
    const auto extent_of = [&](const JobRequest* member) {
      Shape shape = ViewOf(*member, matrix).shape;
      return Along(axis_, shape);
    };
    Shape shape = like.shape;
    Along(axis_, shape) = 0;
    for (const JobRequest* member : members_) Along(axis_, shape) += extent_of(member);
    const Strided all =
        Strided::Packed(like.type, shape, layout, joined_.block_bytes / SizeOf(like.type));
    joined_.block_bytes += RoundUp(BytesOf(all), Allocator::kAlignment);

    Shape origin;
    for (const JobRequest* member : members_) {
      const Strided& own = ViewOf(*member, matrix);
      const size_t inputs = member->inputs.size();
      (matrix < inputs ? joined_.inputs : joined_.outputs)
          .push_back({matrix < inputs ? member->inputs[matrix] : member->outputs[matrix - inputs],
                      own, all.Block(origin, own.shape)});
      Along(axis_, origin) += extent_of(member);
    }
    return all;
  }

  std::span<const JobRequest* const> members_;
  JoinAxis axis_;
  JoinedJob joined_{};
};

}  // namespace

std::optional<Input> SharedInput(JoinAxis axis) {
  if (axis == JoinAxis::kBatch) return std::nullopt;
  return axis == JoinAxis::kRows ? kB : kA;
}

bool IsOwnInput(const JobRequest& job, JoinAxis axis, size_t input) {
  if (!job.inputs[input]) return false;
  return job.search ? input == kQueries || input == kQueryScale : input != SharedInput(axis);
}

int64_t WeightInGroup(const JobRequest& job) {
  return job.search ? job.search->rows(kQueries) : job.product.d.shape.elements();
}

int64_t MostGroupBytes(const DeviceTraits& traits) { return 8 * traits.least_step_bytes; }

std::vector<WayToJoin> WaysToJoin(const JobRequest& job, const DeviceTraits& traits) {
  const Product& product = job.product;
  const auto is_lent = [](const BufferPtr& buffer) { return buffer && buffer->lent(); };
  if (job.reproducible || !job.may_join || std::ranges::any_of(job.inputs, is_lent) ||
      !std::ranges::all_of(job.outputs, &Buffer::reachable)) {
    return {};
  }
  if (job.search) return WaysToJoinSearch(job, traits);
  if (product.k() == 0 || product.d.shape.batch != 1) return {};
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

JoinedJob Join(std::span<const JobRequest* const> members, JoinAxis axis) {
  Joiner joiner(members, axis);
  return members.front()->search ? std::move(joiner).JoinSearches()
                                 : std::move(joiner).JoinProducts();
}

}  // namespace gemm
