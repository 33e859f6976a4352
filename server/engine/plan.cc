#include "server/engine/plan.h"

#include <algorithm>

namespace gemm {
namespace {

constexpr int64_t kFillStepBytes = 64 * kMiB;

// Advances one digit of an odometer, and says whether it went back to 0.
bool Carries(int64_t& position, int64_t step, int64_t end) {
  position = position + step < end ? position + step : 0;
  return position == 0;
}

}  // namespace

Plan::Plan(const Tiling& tiling, const Addresses& addresses)
    : tiling_(tiling), addresses_(addresses) {
  for (size_t index = 0; index < 2; ++index) {
    const Factor& factor = tiling.factors[index];
    if (factor.form && addresses.inputs[factor.input].must_make_form)
      sides_[index].unmade.emplace();
  }
}

std::optional<Step> Plan::Next() {
  while (ready_.empty()) {
    if (!PlanMore()) return std::nullopt;
  }
  Step step = ready_.front();
  ready_.pop_front();
  return step;
}

// Plans one more piece, or else the arrival of one more panel. When panels come from A and B in
// turn, the finished part of the block grows as a square and the device is soon kept busy.
bool Plan::PlanMore() {
  if (tiling_.d.shape.empty()) return false;
  if (PlanFill() || PlanForm() || PlanNextPiece()) return true;
  const auto& [a, b] = sides_;
  if (a.arrived == a.extent && b.arrived == b.extent && !NextSlab()) return false;
  if (PlanLead()) return true;

  const bool turn_of_a =
      tiling_.b_first ? b.arrived == b.extent : a.arrived * b.extent <= b.arrived * a.extent;
  const size_t index = a.arrived < a.extent && turn_of_a ? 0 : 1;
  Side& side = sides_[index];
  const int64_t first = side.arrived;
  const int64_t count = std::min(tiling_.factors[index].panel, side.extent - first);
  if (side.fresh) BringPanel(index, first, count);
  side.arrived += count;
  if (index == 0) {
    OpenStrip({0, first, 0}, count, b.arrived);
  } else {
    OpenStrip({0, 0, first}, a.arrived, count);
  }
  return true;
}

bool Plan::PlanFill() {
  for (const Input input : kInputs) {
    const Addresses::Source& source = addresses_.inputs[input];
    const int64_t bytes = std::min(kFillStepBytes, source.bytes_to_fill - filled_[input]);
    if (bytes == 0) continue;
    const Strided range =
        Strided::Packed(ElementType::kI8, {1, 1, bytes}, Layout::kRowMajor, filled_[input]);
    AddUpload(input, {{source.device, range}, {source.host, range}});
    filled_[input] += bytes;
    return true;
  }
  return false;
}

bool Plan::PlanForm() {
  const size_t index = sides_[0].unmade ? 0 : 1;
  std::optional<Shape>& next = sides_[index].unmade;
  const Factor& factor = tiling_.factors[index];
  if (!next || !factor.form) return false;
  const Form& form = *factor.form;
  const Shape& step = factor.form_step;
  const auto part = [&](const Strided& view) {
    return view.Block(*next, {std::min(step.batch, view.shape.batch - next->batch),
                              std::min(step.rows, view.shape.rows - next->rows), view.shape.cols});
  };
  AddRepack(index, {addresses_.inputs[factor.input].form, part(form.to)},
            Locate(factor.input, part(form.from)), form.conjugate);
  if (Carries(next->rows, step.rows, form.to.shape.rows) &&
      Carries(next->batch, step.batch, form.to.shape.batch)) {
    next.reset();
  }
  return true;
}

// Takes one thin slab off the front of the only slab, and adds its product to all of the sums.
bool Plan::PlanLead() {
  if (first_k_ >= tiling_.lead) return false;
  depth_ = tiling_.lead_slab;
  for (size_t index = 0; index < 2; ++index) {
    const Side& side = sides_[index];
    const Shape part{1, side.extent, depth_};
    AddUpload(tiling_.factors[index].input,
              {side.slab.Block({}, part), side.source.Block({}, part)});
  }
  PlanMultiply(SumsOf({}, block_), {}, kNoStep);
  for (Side& side : sides_) {
    for (Tile* tile : {&side.source, &side.slab}) {
      const Shape& shape = tile->view.shape;
      *tile = tile->Block({0, 0, depth_}, {1, shape.rows, shape.cols - depth_});
    }
  }
  first_k_ += depth_;
  depth_ = tiling_.k - first_k_;
  return true;
}

bool Plan::NextSlab() {
  const Shape& whole = tiling_.d.shape;
  Shape origin = block_origin_;
  int64_t first_k = first_k_;
  if (started_ && Carries(first_k, depth_, tiling_.k) &&
      Carries(origin.cols, block_.cols, whole.cols) &&
      Carries(origin.rows, block_.rows, whole.rows) &&
      Carries(origin.batch, block_.batch, whole.batch)) {
    return false;
  }
  started_ = true;
  block_origin_ = origin;
  first_k_ = first_k;
  block_ = {std::min(tiling_.group, whole.batch - origin.batch),
            std::min(tiling_.factors[0].block, whole.rows - origin.rows),
            std::min(tiling_.factors[1].block, whole.cols - origin.cols)};
  depth_ = std::min(tiling_.slab, tiling_.k - first_k);
  OpenSide(0, origin.rows, block_.rows);
  OpenSide(1, origin.cols, block_.cols);
  return true;
}

void Plan::OpenSide(size_t index, int64_t first_row, int64_t rows) {
  const Factor& factor = tiling_.factors[index];
  Side& side = sides_[index];
  side.extent = rows;
  side.arrived = 0;
  side.fresh = false;
  if (tiling_.k == 0) return;

  const bool broadcast = factor.view.batch_stride == 0;
  const Shape origin{broadcast ? 0 : block_origin_.batch, first_row, first_k_};
  if (side.loaded == origin) return;
  side.loaded = origin;
  const int64_t batch = broadcast ? 1 : block_.batch;
  side.source = Locate(factor.input, factor.view.Block(origin, {batch, rows, depth_}));
  if (factor.form) side.source.base = addresses_.inputs[factor.input].form;
  side.slab = side.source;
  if (factor.slabs.slots == 0) return;

  const int64_t slot = side.slabs.NextSlot(factor.slabs);
  side.slab = {addresses_.scratch,
               tiling_.OperandView(index, Pad({batch, rows, depth_}), factor.view.layout(),
                                   factor.slabs.OffsetOf(slot))};
  side.last_reader = &side.slabs.last_reader.at(slot);
  side.free_after = *side.last_reader;
  side.fresh = true;
}

void Plan::BringPanel(size_t index, int64_t first_row, int64_t rows) {
  const Factor& factor = tiling_.factors[index];
  Side& side = sides_[index];
  const Shape origin{0, first_row, 0};
  const int64_t batch = side.source.view.shape.batch;
  const Tile from = side.source.Block(origin, {batch, rows, depth_});
  const Tile to = side.slab.Block(origin, {batch, tiling_.Padded(rows), tiling_.Padded(depth_)});
  if (!factor.repacks) {
    for (int64_t first = 0; first < depth_; first += factor.upload_depth) {
      const Shape part{batch, rows, std::min(factor.upload_depth, depth_ - first)};
      AddUpload(factor.input, {to.Block({0, 0, first}, part), from.Block({0, 0, first}, part)},
                side.free_after);
    }
    return;
  }
  if (!factor.uploads) {
    AddRepack(index, to, from, factor.conjugate);
    return;
  }
  const Slot staged = Stage(side.inbox, factor.inbox, factor.input, from);
  *staged.last_reader = AddRepack(index, to, staged.tile, factor.conjugate);
}

void Plan::OpenStrip(const Shape& origin, int64_t rows, int64_t cols) {
  if (rows > 0 && cols > 0) strip_ = {origin, {1, rows, cols}, tiling_.PieceOf(rows, cols), {}};
}

bool Plan::PlanNextPiece() {
  auto& [origin, extent, piece, next] = strip_;
  if (next.rows >= extent.rows) return false;
  PlanPiece({0, origin.rows + next.rows, origin.cols + next.cols},
            {block_.batch, std::min(piece.rows, extent.rows - next.rows),
             std::min(piece.cols, extent.cols - next.cols)});
  if (Carries(next.cols, piece.cols, extent.cols)) next.rows += piece.rows;
  return true;
}

// From here on, `origin` is counted within the block.
void Plan::PlanPiece(const Shape& origin, const Shape& extent) {
  const Tiling& t = tiling_;
  Tile sums;
  int64_t summed = kNoStep;
  if (t.sums.slots > 0) {
    sums = SumsOf(origin, extent);
    summed = PlanMultiply(sums, origin, kNoStep);
    if (first_k_ + depth_ < t.k) return;
  }

  const auto write = [&](const Tile& d, int64_t after) {
    if (t.realigns) return Add(kComputeQueue, Repack{d, sums, t.d.type}, after);
    return t.finishes ? PlanFinish(d, sums, origin, after) : PlanMultiply(d, origin, after);
  };
  const Tile result{addresses_.output, t.d.Block(InResult(origin), extent)};
  if (!t.downloads) {
    write(result, kNoStep);
  } else if (t.lead > 0) {
    AddDownload({result, sums}, summed);
  } else {
    const bool padded = !t.finishes && !t.realigns && !t.kernel.planes;
    const Slot slot =
        Take(outbox_, t.outbox, t.d.type, padded ? Pad(extent) : extent, Layout::kRowMajor);
    const Tile out = slot.tile.Block({}, extent);
    *slot.last_reader = AddDownload({result, out}, write(out, *slot.last_reader));
  }
}

Shape Plan::InResult(const Shape& origin) const {
  return {block_origin_.batch, block_origin_.rows + origin.rows, block_origin_.cols + origin.cols};
}

Shape Plan::Pad(const Shape& shape) const {
  return {shape.batch, tiling_.Padded(shape.rows), tiling_.Padded(shape.cols)};
}

Tile Plan::SumsOf(const Shape& origin, const Shape& extent) const {
  const Tiling& t = tiling_;
  const bool whole_block = t.slab != t.k || t.lead > 0;
  return InScratch(t.sums, 0, t.realigns ? t.d.type : SumType(t.product.compute_type),
                   Pad(whole_block ? block_ : extent), Layout::kRowMajor)
      .Block(whole_block ? origin : Shape{}, extent);
}

// Also writes as much of the padding around `d` as the kernel needs.
int64_t Plan::PlanMultiply(const Tile& d, const Shape& origin, int64_t after) {
  const Shape shape{d.view.shape.batch, RoundUp(d.view.shape.rows, tiling_.row_multiple),
                    tiling_.Padded(d.view.shape.cols)};
  const int64_t depth = tiling_.Padded(depth_);
  // A slab of one matrix has a batch stride of 0, and so broadcasts.
  const Tile a = sides_[0].slab.Block({0, origin.rows, 0}, {shape.batch, shape.rows, depth});
  const Tile bt = sides_[1].slab.Block({0, origin.cols, 0}, {shape.batch, shape.cols, depth});
  const bool planes = tiling_.kernel.planes;
  const auto scales = tiling_.fuses_scales ? BringAddends(origin, shape) : PerAddend<Slot>{};
  const int64_t number = Add(kComputeQueue,
                             Multiply{.d = planes ? d : d.Block({}, shape),
                                      .a = a,
                                      .b = bt.Transposed(),
                                      .alpha = tiling_.finishes ? 1 : tiling_.product.alpha,
                                      .accumulate = first_k_ > 0,
                                      .tf32 = tiling_.product.tf32,
                                      .scale_a = scales[tiling_.ScaleOf(0)].tile,
                                      .scale_b = scales[tiling_.ScaleOf(1)].tile,
                                      .planes = planes},
                             after);
  MarkRead(scales, number);
  for (const Side& side : sides_) {
    if (side.last_reader != nullptr) *side.last_reader = number;
  }
  return number;
}

int64_t Plan::PlanFinish(const Tile& d, const Tile& sums, const Shape& origin, int64_t after) {
  const PerAddend<Slot> terms = BringAddends(origin, d.view.shape);
  const auto& [c, bias, scale_a, scale_b] = terms;
  const Product& product = tiling_.product;
  const int64_t number = Add(kComputeQueue,
                             Finish{.d = d,
                                    .sums = sums,
                                    .c = c.tile,
                                    .bias = bias.tile,
                                    .scale_a = scale_a.tile,
                                    .scale_b = scale_b.tile,
                                    .finish_type = product.finish_type,
                                    .alpha = product.alpha,
                                    .beta = product.beta,
                                    .activation = product.activation},
                             after);
  MarkRead(terms, number);
  return number;
}

// Their parts for one piece of D.
PerAddend<Plan::Slot> Plan::BringAddends(const Shape& origin, const Shape& extent) {
  PerAddend<Slot> terms{};
  for (size_t i = 0; i < terms.size(); ++i) {
    const std::optional<Addend>& addend = tiling_.addends[i];
    if (!addend) continue;
    terms[i].tile = Locate(addend->input, addend->view.Block(InResult(origin), extent));
    if (!addend->uploads) continue;
    terms[i] = Stage(addend_inboxes_[i], addend->inbox, addend->input,
                     {terms[i].tile.base, terms[i].tile.view.Distinct()});
    terms[i].tile.view = terms[i].tile.view.BroadcastTo(extent);
  }
  return terms;
}

void Plan::MarkRead(const PerAddend<Slot>& slots, int64_t reader) {
  for (const Slot& slot : slots) {
    if (slot.last_reader != nullptr) *slot.last_reader = reader;
  }
}

Tile Plan::Locate(Input input, const Strided& view) const {
  const Addresses::Source& source = addresses_.inputs[input];
  return {source.device != nullptr ? source.device : source.host, view};
}

Tile Plan::InScratch(const Area& area, int64_t slot, ElementType type, const Shape& shape,
                     Layout layout) const {
  const int64_t offset = area.OffsetOf(slot) / SizeOf(type);
  return {addresses_.scratch, Strided::Packed(type, shape, layout, offset)};
}

Plan::Slot Plan::Take(Rota& rota, const Area& area, ElementType type, const Shape& shape,
                      Layout layout) {
  const int64_t slot = rota.NextSlot(area);
  return {InScratch(area, slot, type, shape, layout), &rota.last_reader.at(slot)};
}

// Uploads `from`, as it is, into the next slot of an inbox.
Plan::Slot Plan::Stage(Rota& rota, const Area& area, Input input, const Tile& from) {
  const Slot slot = Take(rota, area, from.view.type, from.view.shape, from.view.layout());
  AddUpload(input, {slot.tile, from}, *slot.last_reader);
  return slot;
}

// Makes a part of a factor what the kernel takes.
int64_t Plan::AddRepack(size_t index, const Tile& to, const Tile& from, bool conjugate) {
  const Kernel& kernel = tiling_.kernel;
  if (!kernel.planes) {
    return Add(kComputeQueue, Repack{to, from, tiling_.product.compute_type, conjugate});
  }
  const int64_t number =
      Add(kComputeQueue, SplitPlanes{to, from, kernel.operand_type, index == 1, conjugate});
  ready_.back().matrix = tiling_.factors[index].input;
  return number;
}

void Plan::AddUpload(Input input, const Upload& upload, int64_t after) {
  Add(kUploadQueue, upload, after);
  ready_.back().matrix = input;
}

int64_t Plan::AddDownload(const Download& download, int64_t after) {
  const int64_t number = Add(kDownloadQueue, download, after);
  ready_.back().matrix = kResult;
  return number;
}

// Uploads are planned just before their first use, so computing waits for the latest of them.
int64_t Plan::Add(Queue queue, const Operation& operation, int64_t after) {
  Step step{.number = next_number_++, .operation = operation};
  if (!tiling_.single_piece) {
    step.queue = queue;
    step.after = {after, queue == kComputeQueue ? last_upload_ : kNoStep};
    if (queue == kUploadQueue) last_upload_ = step.number;
  }
  ready_.push_back(step);
  return step.number;
}

}  // namespace gemm
