#include "server/engine/row_copy_steps.h"

#include <algorithm>
#include <utility>

#include "server/engine/step_writer.h"

namespace gemm {
namespace {

class RowCopyPlan {
 public:
  RowCopyPlan(std::shared_ptr<const RowCopy> copy, std::vector<Place> places, std::byte* scratch,
              int64_t slot_bytes, int64_t step_bytes)
      : writer(std::move(places), scratch, step_bytes),
        copy_(std::move(copy)),
        slot_bytes_(slot_bytes),
        inbox_({0, slot_bytes, kRowCopySlots / 2}),
        outbox_({slot_bytes * kRowCopySlots / 2, slot_bytes, kRowCopySlots / 2}) {}

  // Plans one more part of the output: whole rows, or a piece of one.
  bool Write() {
    constexpr int64_t kMostRanges = 1024;
    const Strided& output = copy_->output;
    if (done_ == output.shape.elements()) return false;
    auto [origin, extent] = BoxFrom(output.shape, done_, slot_bytes_ / SizeOf(output.type));
    const size_t last = std::min(range_ + kMostRanges, copy_->ranges.size());
    int64_t reach = range_start_;
    for (size_t i = range_; i < last && reach < origin.rows + extent.rows; ++i) {
      reach += copy_->ranges[i].count;
    }
    extent.rows = std::min(extent.rows, reach - origin.rows);
    done_ += extent.elements();

    const size_t place = writer.matrices() - 1;
    const Strided part = output.Block(origin, extent);
    if (std::byte* const device = writer.place(place).device) {
      Fill({device, part}, origin, kNoStep);
    } else {
      const Tile slot = writer.InScratch(outbox_.Turn(), part, Layout::kRowMajor);
      outbox_.last_reader() =
          writer.Send(place, part, slot, Fill(slot, origin, outbox_.last_reader()));
    }
    return true;
  }

  StepWriter writer;

 private:
  int64_t Fill(const Tile& to, const Shape& origin, int64_t after) {
    const auto [batch, rows, cols] = to.view.shape;
    const int64_t inbox = inbox_.Turn();
    Gather gather;
    for (int64_t row = 0; row < rows;) {
      const auto [input, first, count] = copy_->ranges[range_];
      const int64_t skipped = origin.rows + row - range_start_;
      const Shape extent{1, std::min(count - skipped, rows - row), cols};
      const Strided view = copy_->inputs[input].Block({0, first + skipped, origin.cols}, extent);
      const Place& place = writer.place(input);
      Tile from{place.device != nullptr ? place.device : place.host, view};
      if (place.device == nullptr && place.has_port) {
        from = writer.InScratch(inbox + (row * cols * SizeOf(view.type)), view, view.layout());
        writer.Fetch(input, from, view, inbox_.last_reader());
      }
      gather.copies.push_back({to.Block({0, row, 0}, extent), from});
      row += extent.rows;
      if (skipped + extent.rows == count && origin.cols + cols == copy_->output.shape.cols) {
        range_start_ += count;
        ++range_;
      }
    }
    return inbox_.last_reader() = writer.Compute(std::move(gather), after);
  }

  const std::shared_ptr<const RowCopy> copy_;
  const int64_t slot_bytes_;
  StepWriter::Rota inbox_;
  StepWriter::Rota outbox_;
  int64_t done_ = 0;  // Elements of the output.
  size_t range_ = 0;
  int64_t range_start_ = 0;  // The row of the output where that range begins.
};

}  // namespace

int64_t RowCopySlotBytes(const RowCopy& copy, const DeviceTraits& traits, int64_t budget) {
  const int64_t whole = RoundUp(Tile{nullptr, copy.output}.bytes(), Allocator::kAlignment);
  return std::min({whole, 4 * traits.least_step_bytes,
                   RoundDown(budget / kRowCopySlots, Allocator::kAlignment)});
}

Steps RowCopySteps(std::shared_ptr<const RowCopy> copy, std::vector<Place> places,
                   std::byte* scratch, int64_t slot_bytes, const DeviceTraits& traits) {
  return StepWriter::StepsOf(std::make_shared<RowCopyPlan>(
      std::move(copy), std::move(places), scratch, slot_bytes, traits.most_step_bytes));
}

}  // namespace gemm
