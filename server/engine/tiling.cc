#include "server/engine/tiling.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "server/device/device.h"
#include "server/device/planes.h"
#include "server/engine/route.h"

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

// Sizes the tiles of one product on one device.
class Tiler {
 public:
  Tiler(const Tiling& oriented, const DeviceTraits& traits, int64_t budget)
      : tiling_(oriented),
        traits_(traits),
        budget_(budget),
        multiple_(tiling_.multiple),
        sum_bytes_(SizeOf(SumType(tiling_.product.compute_type))),
        result_bytes_(WidestInAPiece()),
        local_bytes_(traits.most_step_bytes * traits.local_speedup),
        step_bytes_(std::min(WantedStepBytes(), budget / kPipelineParts)) {}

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
          if (!TryLead()) ChooseOrder();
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
  static int64_t ElementBytes(const Factor& factor) {
    return std::max(SizeOf(factor.view.type), factor.operand_bytes);
  }
  // Addends are uploaded in D's pieces, and may be wider than the sums and the result.
  int64_t WidestInAPiece() const {
    int64_t bytes = std::max(sum_bytes_, SizeOf(tiling_.d.type));
    for (const std::optional<Addend>& addend : tiling_.addends) {
      if (addend && addend->uploads) bytes = std::max(bytes, SizeOf(addend->view.type));
    }
    return bytes;
  }
  int64_t GroupOf(const Strided& view) const { return view.batch_stride == 0 ? 1 : tiling_.group; }

  // Whether it goes through the scratch memory.
  static bool Moves(const Factor& factor) { return factor.uploads || factor.repacks; }
  bool ResultMoves() const { return tiling_.finishes || tiling_.realigns || tiling_.downloads; }
  int64_t StepBytes(bool moves) const { return moves ? step_bytes_ : local_bytes_; }

  // Short steps serve only to overlap copies with computing, which on the CPU take the same cores.
  int64_t WantedStepBytes() const {
    const Tiling& t = tiling_;
    const bool copies = t.downloads || t.factors[0].uploads || t.factors[1].uploads ||
                        (t.addends[0] && t.addends[0]->uploads);
    if (!copies || traits_.shares_host_memory) return traits_.most_step_bytes;
    const auto batch = static_cast<double>(t.d.shape.batch);
    double largest = batch * PaddedBytes(t.d, result_bytes_);
    for (const Factor& factor : t.factors) {
      if (!Moves(factor)) continue;
      const double bytes = PaddedBytes(factor.view, ElementBytes(factor));
      largest = std::max(largest, factor.view.batch_stride != 0 ? batch * bytes : bytes);
    }
    const auto full_piece = static_cast<double>(2 * t.kernel.full_piece * result_bytes_);
    return std::max(AtMost(std::max(largest / kPipelineParts, full_piece), traits_.most_step_bytes),
                    traits_.least_step_bytes);
  }

  int64_t LargestGroup() const {
    // Narrow matrices take their time in reading the factors, not in arithmetic.
    constexpr double kWorkOfARead = 32;
    double work = PaddedBytes(tiling_.d, 1) * static_cast<double>(tiling_.Padded(tiling_.k));
    double most =
        static_cast<double>(StepBytes(ResultMoves())) / PaddedBytes(tiling_.d, result_bytes_);
    for (const Factor& factor : tiling_.factors) {
      work += kWorkOfARead * PaddedBytes(factor.view, 1);
      // A broadcast factor moves once for a whole group.
      const int64_t bytes = StepBytes(Moves(factor) && factor.view.batch_stride != 0);
      most = std::min(most, static_cast<double>(bytes) /
                                std::max(PaddedBytes(factor.view, ElementBytes(factor)), 1.0));
    }
    most = std::min(most, static_cast<double>(tiling_.kernel.step_work) / (work + 1));
    return PartSize(tiling_.d.shape.batch, AtMost(most, traits_.max_batch), 1);
  }

  // Each step ends with a part of the device idle, so they are longer where no copy waits for them.
  int64_t StepWork() const {
    const auto& [a, b] = tiling_.factors;
    const bool alone =
        !traits_.shares_host_memory && !a.uploads && !b.uploads && !tiling_.downloads;
    return tiling_.kernel.step_work * (alone ? 2 : 1);
  }

  // The most of k with which the narrowest panel still takes one step, and pieces stay large.
  int64_t DeepestSlab() const {
    const Tiling& t = tiling_;
    // Thin slabs are free only where the result can hold the sums.
    const bool free =
        !ResultMoves() && !t.fuses_scales && t.d.type == SumType(t.product.compute_type);
    int64_t most = std::max(StepWork() / t.factors[0].block / t.factors[1].block,
                            free ? traits_.least_slab : DeviceTraits().least_slab);
    most = std::min(most, t.kernel.max_edge);
    for (const Factor& factor : t.factors) {
      const int64_t rows = t.Padded(std::min(factor.block, traits_.least_panel));
      const int64_t bytes = Moves(factor) ? traits_.most_step_bytes : local_bytes_;
      most = std::min(most, bytes / (rows * ElementBytes(factor)));
    }
    return PartSize(t.k, most, multiple_);
  }

  // The panel whose strips keep the device busy. They start short if the other factor moves too.
  int64_t FillingPanel(size_t side) const {
    const Factor& other = tiling_.factors[1 - side];
    return tiling_.kernel.full_piece * (Moves(other) ? 4 : 1) / (tiling_.group * other.block);
  }

  // Derives panels and pieces from the group, block and slab, and lays out the scratch memory.
  bool Fits() {
    Tiling& t = tiling_;
    const Shape& shape = t.d.shape;
    const int64_t depth = std::max<int64_t>(t.Padded(t.slab - t.lead), 1);
    const int64_t block_elements = t.Padded(t.factors[0].block) * t.Padded(t.factors[1].block);
    ChooseEnding(t);
    const int64_t piece = std::min(StepWork() / (t.group * depth),
                                   StepBytes(ResultMoves()) / (t.group * result_bytes_));
    t.piece_elements = std::clamp(piece, multiple_ * multiple_, block_elements);

    t.single_piece = t.group == shape.batch && t.slab == t.k && t.piece_elements == block_elements;
    for (size_t side = 0; side < 2; ++side) {
      Factor& factor = t.factors[side];
      const int64_t row_bytes = GroupOf(factor.view) * depth * ElementBytes(factor);
      const int64_t filling = std::min(FillingPanel(side), traits_.most_step_bytes / row_bytes);
      factor.panel =
          PartSize(factor.block,
                   std::max({StepBytes(Moves(factor)) / row_bytes, filling, traits_.least_panel}),
                   multiple_);
      if (factor.panel != (side == 0 ? shape.rows : shape.cols)) t.single_piece = false;
    }

    t.scratch_bytes = 0;
    for (Factor& factor : t.factors) LayOut(factor);
    for (std::optional<Addend>& addend : t.addends) {
      if (addend) LayOut(*addend);
    }
    const int64_t sums = t.slab == t.k && t.lead == 0 ? t.piece_elements : block_elements;
    const bool has_sums = (t.finishes && t.k > 0) || t.realigns || t.lead > 0;
    t.sums = NewArea(has_sums ? 1 : 0, t.group * sums * sum_bytes_);
    t.outbox =
        NewArea(t.downloads && t.lead == 0 ? 3 : 0, t.group * t.piece_elements * SizeOf(t.d.type));
    return t.scratch_bytes <= budget_;
  }

  // If one factor is a single panel, each panel of the other is used once and need not be kept.
  void ShrinkWhatIsReadOnce() {
    if (tiling_.slab != tiling_.k || tiling_.group > 1) return;
    const Tiling fitting = tiling_;
    for (size_t side = 0; side < 2; ++side) {
      const Factor& other = fitting.factors[1 - side];
      Factor& factor = tiling_.factors[side];
      if (Moves(factor) && other.panel == other.view.shape.rows &&
          factor.block > 4 * factor.panel) {
        factor.block = 2 * factor.panel;
        if (!Fits()) tiling_ = fitting;
      }
    }
  }

  // Whether multiplying a panel of A by all of B takes no longer than about uploading that panel.
  bool LinkIsTheLimit() const {
    const auto& [a, b] = tiling_.factors;
    return a.uploads && b.uploads && a.block >= b.block &&
           traits_.most_step_bytes / ElementBytes(a) * b.block <= tiling_.kernel.step_work;
  }

  // The link is faster with whole rows than with the narrow panels of B and D.
  void ChooseOrder() {
    auto& [a, b] = tiling_.factors;
    tiling_.b_first = LinkIsTheLimit();
    a.upload_depth = b.upload_depth = tiling_.slab;
    if (!tiling_.b_first || b.repacks || b.view.layout() != Layout::kColMajor) return;
    const int64_t rows_in_a_step =
        traits_.most_step_bytes / (GroupOf(b.view) * b.block * ElementBytes(b));
    if (rows_in_a_step == 0) return;
    b.upload_depth = std::min(CeilDiv(tiling_.slab, CeilDiv(b.block, b.panel)), rows_in_a_step);
    b.panel = b.block;
  }

  // The first panels complete too little of D to keep the device busy, but a slab of k is work on
  // all of it.
  bool TryLead() {
    // Parts of rows that are this far apart copy too slowly to be worth it, if the link is the
    // limit.
    constexpr int64_t kLongRowBytes = 64 * kKiB;
    Tiling& t = tiling_;
    auto& [a, b] = t.factors;
    const auto whole = [](const Factor& factor) {
      return factor.uploads && !factor.repacks && factor.block == factor.view.shape.rows;
    };
    if (!whole(a) || !whole(b) || t.d.shape.batch > 1 || t.slab != t.k || !t.downloads ||
        t.finishes || t.realigns || t.fuses_scales || t.d.type != SumType(t.product.compute_type) ||
        (LinkIsTheLimit() && b.block * ElementBytes(b) >= kLongRowBytes)) {
      return false;
    }
    // Multiply-adds for each byte uploaded: this product's, and what the device does in a step.
    const int64_t intensity = a.block * b.block / ((a.block + b.block) * ElementBytes(a));
    const int64_t balance = CeilDiv(t.kernel.step_work, traits_.most_step_bytes);
    const int64_t slab = RoundDown(
        std::min({4 * traits_.least_panel, t.kernel.step_work / (a.block * b.block),
                  traits_.most_step_bytes / (std::max(a.block, b.block) * ElementBytes(a))}),
        std::max(traits_.least_panel, multiple_));
    if (4 * intensity < balance || slab == 0) return false;
    // A quarter of k, and less where that is more work than the wait for the first panels. OpenBLAS
    // is fastest on all of D, so there it is all but the last slab.
    const int64_t share = t.k / 4 / std::max<int64_t>(intensity / balance, 1);
    const int64_t lead = RoundDown(traits_.shares_host_memory ? t.k - (slab / 2) : share, slab);
    if (lead <= 0) return false;

    const Tiling without = t;
    const int64_t step_bytes = step_bytes_;
    t.lead = lead;
    t.lead_slab = slab;
    a.upload_depth = b.upload_depth = t.slab;
    // With no wait at the start, larger and more efficient pieces pay.
    step_bytes_ = std::min(2 * step_bytes, traits_.most_step_bytes);
    if (Fits()) return true;
    t = without;
    step_bytes_ = step_bytes;
    return false;
  }

  void LayOut(Factor& factor) {
    const Tiling& t = tiling_;
    const int64_t group = GroupOf(factor.view);
    const bool whole = factor.block == factor.view.shape.rows && t.slab == t.k &&
                       group >= factor.view.Distinct().shape.batch;
    const int slabs = whole ? 1 : 2;
    factor.slabs = NewArea(Moves(factor) ? slabs : 0, group * t.Padded(factor.block) *
                                                          t.Padded(t.slab) * factor.operand_bytes);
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
    return Area::Append(tiling_.scratch_bytes, tiling_.single_piece ? std::min(slots, 1) : slots,
                        slot_bytes);
  }

  Tiling tiling_;
  const DeviceTraits& traits_;
  const int64_t budget_;
  const int64_t multiple_;
  const int64_t sum_bytes_;
  const int64_t result_bytes_;
  const int64_t local_bytes_;  // What a step may go through where it lies.
  int64_t step_bytes_;         // What it may move.
};

}  // namespace

Strided Tiling::OperandView(size_t side, const Shape& padded, Layout layout, int64_t offset) const {
  const ElementType type = kernel.operand_type;
  if (kernel.planes) return PlanesView(type, side == 1, padded, offset);
  return Strided::Packed(type, padded, kernel.k_contiguous ? Layout::kRowMajor : layout,
                         offset / SizeOf(type));
}

Shape Tiling::PieceOf(int64_t rows, int64_t cols) const {
  const auto square = static_cast<int64_t>(std::sqrt(static_cast<double>(piece_elements)));
  const int64_t height = PartSize(rows, std::max(square, piece_elements / Padded(cols)), multiple);
  return {group, height, PartSize(cols, piece_elements / Padded(height), multiple)};
}

Tiling ChooseTiling(const Product& product, const DeviceTraits& traits, const Residency& residency,
                    int64_t budget) {
  const Tiling tiling = ChooseRoutes(product, traits, residency);
  if (product.d.shape.empty()) return tiling;
  return Tiler(tiling, traits, budget).Choose();
}

}  // namespace gemm
