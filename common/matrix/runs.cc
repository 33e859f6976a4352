#include "common/matrix/runs.h"

namespace gemm {

ByteRuns ByteRuns::Of(const Strided& view, Layout layout) {
  if (view.shape.empty()) return {};
  const CopyRuns found = FindRuns(Strided::Packed(view.type, view.shape, layout), view);
  ByteRuns runs{view.offset * SizeOf(view.type), found.run_bytes};
  std::ranges::transform(found.repeats, runs.repeats.begin(), [](const CopyRuns::Repeat& repeat) {
    return Repeat{repeat.count, repeat.from_pitch};
  });
  return runs;
}

bool ByteRuns::FitIn(int64_t size) const {
  if (offset < 0 || offset > size || run_bytes <= 0 || run_bytes > size - offset) return false;
  int64_t room = size - offset - run_bytes;
  int64_t total = run_bytes;
  for (const auto& [count, pitch] : repeats) {
    if (count < 1 || count > size / total || pitch < 0) return false;
    if (count > 1 && pitch > room / (count - 1)) return false;
    room -= (count - 1) * pitch;
    total *= count;
  }
  return true;
}

}  // namespace gemm
