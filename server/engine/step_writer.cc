#include "server/engine/step_writer.h"

#include <algorithm>

namespace gemm {

StepWriter::StepWriter(std::vector<Place> places, std::byte* scratch, int64_t step_bytes)
    : places_(std::move(places)), scratch_(scratch) {
  for (size_t matrix = 0; matrix < places_.size(); ++matrix) {
    const auto& [host, device, bytes, has_port] = places_[matrix];
    for (int64_t done = 0; done < bytes; done += step_bytes) {
      const Strided range = Strided::Packed(
          ElementType::kI8, {1, 1, std::min(step_bytes, bytes - done)}, Layout::kRowMajor, done);
      Fetch(matrix, {device, range}, range, kNoStep);
    }
  }
}

Tile StepWriter::InScratch(int64_t offset, const Strided& view, Layout layout) const {
  return {scratch_, Strided::Packed(view.type, view.shape, layout, offset / SizeOf(view.type))};
}

int64_t StepWriter::Compute(Operation operation, int64_t after, size_t matrix) {
  return Add(kComputeQueue, std::move(operation), matrix, after);
}

// A small copy goes to the compute queue, since waiting for another takes longer than it does.
int64_t StepWriter::Send(size_t matrix, const Strided& to, const Tile& from, int64_t after) {
  const Tile on_host{places_[matrix].host, to};
  if (IsSmall(matrix, from)) return Compute(Scatter{{{on_host, from}}});
  return Add(kDownloadQueue, Download{on_host, from}, matrix, after);
}

void StepWriter::Fetch(size_t matrix, const Tile& to, const Strided& from, int64_t after) {
  const Tile on_host{places_[matrix].host, from};
  if (IsSmall(matrix, to)) {
    Compute(Gather{{{to, on_host}}}, after);
  } else {
    last_upload_ = Add(kUploadQueue, Upload{to, on_host}, matrix, after);
  }
}

Tile StepWriter::Bring(size_t matrix, const Strided& view, Rota& inbox) {
  if (std::byte* const device = places_[matrix].device) return {device, view};
  const Strided distinct = view.Distinct();
  Tile tile = InScratch(inbox.Turn(), distinct, distinct.layout());
  Fetch(matrix, tile, distinct, inbox.last_reader());
  tile.view = tile.view.BroadcastTo(view.shape);
  return tile;
}

int64_t StepWriter::Add(Queue queue, Operation operation, size_t matrix, int64_t after) {
  ready_.push_back({.number = next_number_++,
                    .queue = queue,
                    .operation = std::move(operation),
                    .after = {after, queue == kComputeQueue ? last_upload_ : kNoStep},
                    .matrix = matrix});
  return ready_.back().number;
}

}  // namespace gemm
