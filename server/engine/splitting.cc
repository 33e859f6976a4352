#include "server/engine/splitting.h"

#include <algorithm>
#include <cmath>

#include "server/device/planes.h"

namespace gemm {
namespace {

double Real(int64_t count) { return static_cast<double>(count); }

double PaddedElements(const Shape& shape, int64_t edge) {
  return Elements({shape.batch, RoundUp(shape.rows, edge), RoundUp(shape.cols, edge)});
}

double BytesOf(const Strided& view) {
  return Elements(view.Distinct().shape) * Real(SizeOf(view.type));
}

// Times are in steps, which are a few milliseconds.
double TimeOnTheLink(const Tiling& tiling, const DeviceTraits& traits) {
  double uploaded = 0;
  for (const Factor& factor : tiling.factors) uploaded += factor.uploads ? BytesOf(factor.view) : 0;
  return std::max(uploaded, tiling.downloads ? BytesOf(tiling.d) : 0) /
         Real(traits.most_step_bytes);
}

// The kernel computes whole tiles, a device-full at a time, and does not share out k.
double TimeToMultiply(const Tiling& tiling, const Kernel& planes) {
  constexpr int64_t kTileEdge = 128;
  constexpr int64_t kDepthOfStartingAndEnding = 128;
  const double rounds =
      std::ceil(PaddedElements(tiling.d.shape, kTileEdge) / Real(planes.full_piece));
  return rounds * Real(planes.full_piece) * Real(tiling.k + kDepthOfStartingAndEnding) /
         Real(planes.step_work);
}

double TimeToSplit(const Tiling& tiling, ElementType type, const DeviceTraits& traits,
                   const Residency& residency) {
  constexpr double kTimeOfMoreSteps = 1.0 / 128;
  double bytes = 0;
  for (size_t side = 0; side < 2; ++side) {
    const Factor& factor = tiling.factors[side];
    const double planes = PaddedElements(factor.view.Distinct().shape, kPlaneMultiple) *
                          Real(PlaneBytes(type, side == 1));
    bytes +=
        (BytesOf(factor.view) + planes) / (residency.keeps_form[factor.input] ? kUsesOfAForm : 1);
  }
  return kTimeOfMoreSteps + (bytes / Real(2 * traits.local_speedup * traits.most_step_bytes));
}

}  // namespace

bool SplittingPays(const Tiling& plain, const Kernel& planes, const DeviceTraits& traits,
                   const Residency& residency) {
  // Planes take memory, so a near tie goes against them.
  constexpr double kLeastGain = 1.1;
  // They also need larger pieces, which overlap less with copies. So they lose where copying takes
  // more than this many times as long as multiplying does without them.
  constexpr double kMostTimeOnTheLink = 2;
  const double without = Elements(plain.d.shape) * Real(plain.k) / Real(plain.kernel.step_work);
  const double with =
      TimeToMultiply(plain, planes) + TimeToSplit(plain, planes.operand_type, traits, residency);
  return with * kLeastGain < without &&
         TimeOnTheLink(plain, traits) <= kMostTimeOnTheLink * without;
}

}  // namespace gemm
