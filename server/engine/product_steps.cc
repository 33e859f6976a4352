#include "server/engine/product_steps.h"

#include <memory>
#include <utility>

namespace gemm {
namespace {

// Numbers that no plan gives.
constexpr int64_t kGatherStep = kNoStep - 1;
constexpr int64_t kScatterStep = INT64_MAX;

std::optional<TileCopy> AsSmallUpload(const std::optional<Step>& step) {
  const auto* upload = step ? std::get_if<Upload>(&step->operation) : nullptr;
  if (upload == nullptr) return std::nullopt;
  const TileCopy copy{upload->to, upload->from};
  return copy.bytes() <= kSmallCopyBytes ? std::optional(copy) : std::nullopt;
}

}  // namespace

Steps ProductSteps(const Tiling& tiling, const Addresses& addresses, Envelope envelope) {
  auto plan = std::make_shared<Plan>(tiling, addresses);  // It has pointers into itself.
  std::optional<Step> planned = plan->Next();
  // Where all steps go to one queue, the small uploads at the start can be one step.
  for (; tiling.single_piece; planned = plan->Next()) {
    const std::optional<TileCopy> copy = AsSmallUpload(planned);
    if (!copy) break;
    envelope.before.copies.push_back(*copy);
  }
  return [plan = std::move(plan), planned = std::move(planned),
          envelope = std::move(envelope)]() mutable -> std::optional<Step> {
    if (!envelope.before.copies.empty()) {
      return Step{.number = kGatherStep, .operation = std::exchange(envelope.before, {})};
    }
    if (planned) return std::exchange(planned, plan->Next());
    if (envelope.after.copies.empty()) return std::nullopt;
    return Step{.number = kScatterStep, .operation = std::exchange(envelope.after, {})};
  };
}

}  // namespace gemm
