#include "client/formats/scale_names.h"

#include <algorithm>
#include <array>
#include <span>

#include "client/formats/number.h"
#include "common/base/text.h"

namespace gemm {
namespace {

using NameParts = std::span<const std::string_view>;

constexpr auto kScaleParts = std::to_array<std::string_view>({"scal", "absmax", "scb"});
constexpr auto kZeroPointParts = std::to_array<std::string_view>({"zero", "zp"});
// Too common to mean a zero point, except beside a scale.
constexpr auto kOffsetParts = std::to_array<std::string_view>({"offset", "shift"});
constexpr auto kActivationPrefixes =
    std::to_array<std::string_view>({"input", "scale_input", "act", "output", "k_", "v_", "kv_"});

// Where the last of `parts` begins in `text`, in any case.
std::optional<size_t> FindPart(std::string_view text, NameParts parts) {
  const std::string lower = LowerCase(text);
  std::optional<size_t> last;
  for (const std::string_view part : parts) {
    if (const size_t at = lower.rfind(part); at != std::string::npos) {
      last = std::max(at, last.value_or(0));
    }
  }
  return last;
}

// The companions of `name` that have one of `parts`. With `by_layer`, they need not begin with it.
std::vector<std::string> CompanionsWith(NameParts parts, const std::string& name,
                                        const std::vector<std::string>& tensors, bool by_layer) {
  const std::string_view layer = LayerOf(name);
  std::vector<std::string> found;
  for (const std::string& other :
       std::span(std::ranges::lower_bound(tensors, layer), tensors.end())) {
    if (!other.starts_with(layer)) break;
    if (other == name) continue;
    // weight_scale_inv, weight.absmax.
    const bool extends = other.starts_with(name + "_") || other.starts_with(name + ".");
    const size_t stem = extends ? name.size() : layer.size();
    const std::string_view rest = std::string_view(other).substr(stem);
    const std::optional<size_t> at = FindPart(rest, parts);
    if (!at) continue;
    if (*at > 0) {
      const std::string owner = other.substr(0, stem + *at - 1);
      if (owner != name && std::ranges::binary_search(tensors, owner)) continue;
    }
    const bool of_activation = std::ranges::any_of(
        kActivationPrefixes, [&](std::string_view prefix) { return rest.starts_with(prefix); });
    if (extends || (by_layer && !of_activation && rest.find('.') == std::string_view::npos)) {
      found.push_back(other);
    }
  }
  return found;
}

}  // namespace

Companions FindCompanions(const std::string& name, const std::vector<std::string>& tensors) {
  const std::string_view leaf = std::string_view(name).substr(LayerOf(name).size());
  const bool may_share =
      !FindPart(leaf, kScaleParts) && leaf.find("bias") == std::string_view::npos;
  // Beside a scale that bears the tensor's name, only a weight has those of its layer too.
  const bool by_layer =
      may_share && (leaf == "weight" || CompanionsWith(kScaleParts, name, tensors, false).empty());
  Companions companions{CompanionsWith(kScaleParts, name, tensors, by_layer), {}};
  const bool scaled = !companions.scales.empty();
  companions.zero_points = CompanionsWith(kZeroPointParts, name, tensors, by_layer && scaled);
  if (scaled && companions.zero_points.empty()) {
    companions.zero_points = CompanionsWith(kOffsetParts, name, tensors, by_layer);
  }
  return companions;
}

bool NamesPackedWeights(std::string_view name) {
  // compressed-tensors; GPTQ and AWQ; quanto below 8 bits.
  const std::string_view leaf = name.substr(LayerOf(name).size());
  return leaf == "weight_packed" || leaf == "qweight" || name.ends_with("._data._data");
}

std::optional<ScaleMeaning> MeaningOf(std::string_view scale, std::string_view name) {
  const auto is_pair = [&](std::string_view leaf, std::string_view scale_leaf) {
    return name == Cat(LayerOf(name), leaf) && scale == Cat(LayerOf(name), scale_leaf);
  };
  if (is_pair("weight", "SCB")) return ScaleMeaning::kRowMaximum;  // bitsandbytes.
  const bool multiplies =
      scale == Cat(name, "_scale") ||       // compressed-tensors, AutoFP8, FBGEMM and ModelOpt.
      scale == Cat(name, "_scale_inv") ||   // DeepSeek: the inverse of what it was quantised with.
      is_pair("weight", "scale_weight") ||  // ComfyUI.
      is_pair("_data", "_scale");           // quanto.
  return multiplies ? std::optional(ScaleMeaning::kFactor) : std::nullopt;
}

}  // namespace gemm
