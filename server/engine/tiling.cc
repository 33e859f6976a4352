#include "server/engine/tiling.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/text.h"
#include "server/device/device.h"
#include "server/engine/fold.h"

namespace gemm {
namespace {

// A pipeline idles for about one part in this many, while it fills and drains.
constexpr int64_t kPipelineParts = 16;

// Cuts `extent` into parts of nearly equal size, at most `most` each, and returns that size. Every
// part but the last is a multiple of `multiple`, so that padding falls at the end alone.
int64_t PartSize(int64_t extent, int64_t most, int64_t multiple) {
  constexpr int64_t kLibraryTile = 128;
  if (RoundUp(extent, multiple) <= most || extent <= multiple) return extent;
  const int64_t unit = most >= 2 * kLibraryTile ? kLibraryTile : multiple;
  const int64_t parts = CeilDiv(extent, std::max(RoundDown(most, unit), unit));
  return std::min(extent, RoundUp(CeilDiv(extent, parts), unit));
}

int64_t Half(int64_t extent, int64_t multiple) {
  return PartSize(extent, RoundUp(CeilDiv(extent, 2), multiple), multiple);
}

bool LeadingDimensionFits(const Strided& view) {
  return view.leading_dimension() * SizeOf(view.type) < kLeadingBytesLimit;
}

void ChooseRoute(Factor& factor, const Tiling& tiling, bool resident) {
  const Strided& view = factor.view;
  const Kernel& kernel = tiling.kernel;
  const auto aligned = [&](int64_t count) { return count % kernel.multiple == 0; };
  const bool usable_form = view.type == kernel.operand_type &&
                           Holds(tiling.product.compute_type, view.type) && !factor.conjugate &&
                           aligned(view.shape.rows) && aligned(view.shape.cols) &&
                           (!kernel.k_contiguous || view.layout() == Layout::kRowMajor);
  const bool usable_place = aligned(view.offset) && aligned(view.leading_dimension()) &&
                            aligned(view.batch_stride) && LeadingDimensionFits(view);
  factor.uploads = !resident;
  factor.repacks = !usable_form || (resident && !usable_place);
}

// All that does not depend on the size of the tiles.
Tiling Orient(const Product& given, const Kernel& kernel, const Residency& residency) {
  const Product product = FoldBatch(given);
  Tiling tiling;
  tiling.product = given;
  tiling.kernel = kernel;
  tiling.k = product.k();
  tiling.downloads = !residency.output;
  const bool flip = product.d.layout() == Layout::kColMajor;
  const auto oriented = [&](const Strided& view) { return flip ? view.Transposed() : view; };
  tiling.d = oriented(product.d);
  if (tiling.k > 0) {
    tiling.factors = {
        Factor{.input = kA, .view = *product.inputs[kA], .conjugate = product.conjugate_a},
        Factor{.input = kB,
               .view = product.inputs[kB]->Transposed(),
               .conjugate = product.conjugate_b}};
    if (flip) std::swap(tiling.factors[0], tiling.factors[1]);
    for (Factor& factor : tiling.factors) {
      ChooseRoute(factor, tiling, residency.inputs[factor.input]);
    }
  }
  for (const Input input : {kC, kBias}) {
    if (!product.inputs[input]) continue;
    tiling.addends[input - kC] = {.input = input,
                                  .view = oriented(*product.inputs[input]),
                                  .uploads = !residency.inputs[input]};
  }
  return tiling;
}

bool MultiplyCanWriteResult(const Tiling& tiling) {
  const Product& product = tiling.product;
  const Kernel& kernel = tiling.kernel;
  const Strided& d = tiling.d;
  const bool plain = tiling.k > 0 && tiling.slab == tiling.k && !tiling.addends[0] &&
                     !tiling.addends[1] && product.activation == Activation::kNone &&
                     (!IsInteger(product.compute_type) || product.alpha == 1);
  const bool typed = d.type == SumType(product.compute_type) || d.type == kernel.narrow_type;
  const bool placed = tiling.downloads ? d.shape.cols % kernel.multiple == 0
                                       : kernel.multiple == 1 && LeadingDimensionFits(d);
  return plain && typed && placed;
}

// Sizes the tiles of one product on one device.
class Tiler {
 public:
  Tiler(const Tiling& oriented, const DeviceTraits& traits, int64_t budget)
      : tiling_(oriented),
        traits_(traits),
        budget_(budget),
        multiple_(tiling_.kernel.multiple),
        sum_bytes_(SizeOf(SumType(tiling_.product.compute_type))),
        result_bytes_(std::max(sum_bytes_, SizeOf(tiling_.d.type))) {
    // Per matrix of the batch; a broadcast factor moves once for a whole group.
    matrix_bytes_ = PaddedBytes(tiling_.d, result_bytes_);
    double largest = 0;
    for (const Factor& factor : tiling_.factors) {
      const double bytes = PaddedBytes(factor.view, ElementBytes(factor));
      largest = std::max(largest, bytes);
      if (factor.view.batch_stride != 0) matrix_bytes_ = std::max(matrix_bytes_, bytes);
    }
    largest = std::max(largest, matrix_bytes_ * static_cast<double>(tiling_.d.shape.batch));
    const int64_t wanted = AtMost(largest / kPipelineParts, traits.most_step_bytes);
    step_bytes_ = std::min(std::max(wanted, traits.least_step_bytes), budget / kPipelineParts);
  }

  Tiling Choose() {
    const Shape& shape = tiling_.d.shape;
    int64_t& rows = tiling_.factors[0].block;
    int64_t& cols = tiling_.factors[1].block;
    rows = PartSize(shape.rows, tiling_.kernel.max_edge, multiple_);
    cols = PartSize(shape.cols, tiling_.kernel.max_edge, multiple_);
    tiling_.group = LargestGroup();
    const int64_t deepest = DeepestSlab();
    while (true) {
      // A large block needs the fewest uploads, so its slabs get thin before it shrinks.
      const int64_t thinnest = std::max(std::max(rows, cols) / 8, multiple_);
      for (tiling_.slab = deepest;; tiling_.slab = Half(tiling_.slab, multiple_)) {
        if (Fits()) {
          ShrinkWhatIsReadOnce();
          ChooseOrder();
          return tiling_;
        }
        if (tiling_.slab <= thinnest || tiling_.group > 1) break;
      }
      int64_t& longer = rows >= cols ? rows : cols;
      if (tiling_.group > 1) {
        tiling_.group /= 2;
      } else if (longer > multiple_) {
        longer = Half(longer, multiple_);
      } else {
        Fail(ErrorCode::kTooLarge, "the smallest tiles need ", FormatSize(tiling_.scratch_bytes),
             " on the device, but --device-memory leaves ", FormatSize(budget_));
      }
    }
  }

 private:
  // Whole matrices are measured in floating point, since padding can take them past 64 bits.
  static int64_t AtMost(double value, int64_t most) {
    return static_cast<int64_t>(std::min(value, static_cast<double>(most)));
  }
  double PaddedBytes(const Strided& view, int64_t element_bytes) const {
    return static_cast<double>(tiling_.Padded(view.shape.rows)) *
           static_cast<double>(tiling_.Padded(view.shape.cols)) *
           static_cast<double>(element_bytes);
  }
  int64_t ElementBytes(const Factor& factor) const {
    return std::max(SizeOf(factor.view.type), SizeOf(tiling_.kernel.operand_type));
  }
  int64_t GroupOf(const Strided& view) const { return view.batch_stride == 0 ? 1 : tiling_.group; }

  int64_t LargestGroup() const {
    // Narrow matrices take their time in reading the factors, not in arithmetic.
    constexpr double kWorkOfARead = 32;
    double work = PaddedBytes(tiling_.d, 1) * static_cast<double>(tiling_.Padded(tiling_.k));
    for (const Factor& factor : tiling_.factors) work += kWorkOfARead * PaddedBytes(factor.view, 1);
    const double most = std::min(static_cast<double>(step_bytes_) / matrix_bytes_,
                                 static_cast<double>(tiling_.kernel.step_work) / (work + 1));
    return PartSize(tiling_.d.shape.batch, AtMost(most, traits_.max_batch), 1);
  }

  // The most of k with which the narrowest panel still moves in one step.
  int64_t DeepestSlab() const {
    int64_t most = tiling_.kernel.max_edge;
    for (const Factor& factor : tiling_.factors) {
      const int64_t rows = tiling_.Padded(std::min(factor.block, traits_.least_panel));
      most = std::min(most, traits_.most_step_bytes / (rows * ElementBytes(factor)));
    }
    return PartSize(tiling_.k, most, multiple_);
  }

  // Derives panels and pieces from the group, block and slab, and lays out the scratch memory.
  bool Fits() {
    Tiling& t = tiling_;
    const Shape& shape = t.d.shape;
    const int64_t depth = std::max<int64_t>(t.Padded(t.slab), 1);
    const int64_t block_elements = t.Padded(t.factors[0].block) * t.Padded(t.factors[1].block);
    t.finishes = !MultiplyCanWriteResult(t);
    int64_t piece = t.kernel.step_work / (t.group * depth);
    if (t.finishes || t.downloads) piece = std::min(piece, step_bytes_ / (t.group * result_bytes_));
    t.piece_elements = std::clamp(piece, multiple_ * multiple_, block_elements);

    t.single_piece = t.group == shape.batch && t.slab == t.k && t.piece_elements == block_elements;
    for (size_t side = 0; side < 2; ++side) {
      Factor& factor = t.factors[side];
      factor.panel = factor.block;
      if (factor.uploads || factor.repacks) {
        const int64_t rows = step_bytes_ / (GroupOf(factor.view) * depth * ElementBytes(factor));
        factor.panel = PartSize(factor.block, std::max(rows, traits_.least_panel), multiple_);
      }
      if (factor.panel != (side == 0 ? shape.rows : shape.cols)) t.single_piece = false;
    }

    t.scratch_bytes = 0;
    for (Factor& factor : t.factors) LayOut(factor);
    for (std::optional<Addend>& addend : t.addends) {
      if (addend) LayOut(*addend);
    }
    const int64_t sums = t.slab == t.k ? t.piece_elements : block_elements;
    t.sums = NewArea(t.finishes && t.k > 0 ? 1 : 0, t.group * sums * sum_bytes_);
    t.outbox = NewArea(t.downloads ? 3 : 0, t.group * t.piece_elements * SizeOf(t.d.type));
    return t.scratch_bytes <= budget_;
  }

  // If one factor is a single panel, each panel of the other is used once and need not be kept.
  void ShrinkWhatIsReadOnce() {
    if (tiling_.slab != tiling_.k || tiling_.group > 1) return;
    const Tiling fitting = tiling_;
    for (size_t side = 0; side < 2; ++side) {
      const Factor& other = fitting.factors[1 - side];
      Factor& factor = tiling_.factors[side];
      if (other.panel == other.view.shape.rows && factor.block > 4 * factor.panel) {
        factor.block = 2 * factor.panel;
        if (!Fits()) tiling_ = fitting;
      }
    }
  }

  // Where multiplying a panel of A by all of B takes about as long as uploading that panel, the
  // link is the limit, and it is faster with whole rows than with the narrow panels of B and D.
  void ChooseOrder() {
    auto& [a, b] = tiling_.factors;
    tiling_.b_first =
        a.uploads && b.uploads && a.block >= b.block &&
        traits_.most_step_bytes / ElementBytes(a) * b.block <= tiling_.kernel.step_work;
    a.upload_depth = b.upload_depth = tiling_.slab;
    if (tiling_.b_first && !b.repacks && b.view.layout() == Layout::kColMajor) {
      b.upload_depth = CeilDiv(tiling_.slab, CeilDiv(b.block, b.panel));
      b.panel = b.block;
    }
  }

  void LayOut(Factor& factor) {
    const Tiling& t = tiling_;
    const int64_t group = GroupOf(factor.view);
    const bool whole = factor.block == factor.view.shape.rows && t.slab == t.k &&
                       group >= factor.view.Distinct().shape.batch;
    const int slabs = whole ? 1 : 2;
    factor.slabs =
        NewArea(factor.uploads || factor.repacks ? slabs : 0,
                group * t.Padded(factor.block) * t.Padded(t.slab) * SizeOf(t.kernel.operand_type));
    factor.inbox = NewArea(factor.uploads && factor.repacks ? 2 : 0,
                           group * factor.panel * t.slab * SizeOf(factor.view.type));
  }

  void LayOut(Addend& addend) {
    const Shape distinct = addend.view.Distinct().shape;
    const int64_t elements = std::min(tiling_.piece_elements, distinct.rows * distinct.cols);
    addend.inbox =
        NewArea(addend.uploads ? 2 : 0, GroupOf(addend.view) * elements * SizeOf(addend.view.type));
  }

  Area NewArea(int slots, int64_t slot_bytes) {
    const Area area{.offset = tiling_.scratch_bytes,
                    .slot_bytes = RoundUp(slot_bytes, Allocator::kAlignment),
                    .slots = tiling_.single_piece ? std::min(slots, 1) : slots};
    tiling_.scratch_bytes += area.slots * area.slot_bytes;
    return area;
  }

  Tiling tiling_;
  const DeviceTraits& traits_;
  const int64_t budget_;
  const int64_t multiple_;
  const int64_t sum_bytes_;
  const int64_t result_bytes_;
  double matrix_bytes_ = 0;
  int64_t step_bytes_ = 0;
};

}  // namespace

Shape Tiling::PieceOf(int64_t rows, int64_t cols) const {
  const auto square = static_cast<int64_t>(std::sqrt(static_cast<double>(piece_elements)));
  const int64_t height =
      PartSize(rows, std::max(square, piece_elements / Padded(cols)), kernel.multiple);
  return {group, height, PartSize(cols, piece_elements / Padded(height), kernel.multiple)};
}

Tiling ChooseTiling(const Product& product, const DeviceTraits& traits, const Residency& residency,
                    int64_t budget) {
  const Tiling tiling = Orient(product, traits.kernel(product.compute_type), residency);
  if (product.d.shape.empty()) return tiling;
  return Tiler(tiling, traits, budget).Choose();
}

}  // namespace gemm
