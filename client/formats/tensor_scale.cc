#include "client/formats/tensor_scale.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <fstream>
#include <string_view>

#include "client/formats/number.h"
#include "common/base/text.h"

namespace gemm {
namespace {

bool NamesAScale(std::string_view name) {
  const std::string lower = LowerCase(name);
  return std::ranges::any_of(std::array{"scal", "absmax", "scb"}, [&](const char* word) {
    return lower.find(word) != std::string::npos;
  });
}

// Each library names scales in its own way. So any of the same layer counts, unless it is plainly
// that of an activation or of another tensor. `tensors` are sorted.
std::optional<std::string> ScaleAmong(const std::vector<std::string>& tensors,
                                      const std::string& name) {
  const size_t leaf = name.rfind('.') + 1;
  const bool may_share =
      !NamesAScale(name.substr(leaf)) && name.find("bias", leaf) == std::string::npos;
  std::optional<std::string> shared;
  for (const std::string& other : tensors) {
    if (other == name || !other.starts_with(name.substr(0, leaf))) continue;
    // weight_scale_inv, weight.absmax.
    const bool extends = other.starts_with(name + "_") || other.starts_with(name + ".");
    const std::string_view rest = std::string_view(other).substr(extends ? name.size() : leaf);
    if (!NamesAScale(rest)) continue;
    const std::string owner = other.substr(0, other.rfind("_scal"));
    if (owner != other && owner != name && std::ranges::binary_search(tensors, owner)) continue;
    if (extends) return other;
    const bool of_activation =
        std::ranges::any_of(std::array{"input", "act", "output", "k_", "v_", "kv_"},
                            [&](const char* word) { return rest.starts_with(word); });
    if (may_share && !shared && !of_activation && rest.find('.') == std::string_view::npos) {
      shared = other;
    }
  }
  return shared;
}

// Which file holds each tensor of a sharded checkpoint.
nlohmann::json ReadWeightMap(const std::filesystem::path& index) {
  const auto json = nlohmann::json::parse(std::ifstream(index), nullptr, false);
  if (!json.contains("weight_map")) {
    Refuse("its scale may be in another file, but ", Quote(index.native()),
           " cannot be read as an index; pass --unscaled to use the stored values as they are");
  }
  return json["weight_map"];
}

}  // namespace

std::optional<ScaleLocation> FindScale(const std::string& name,
                                       const std::vector<std::string>& tensors,
                                       const std::filesystem::path& path) {
  if (const auto scale = ScaleAmong(tensors, name)) return ScaleLocation{*scale, {}};
  if (path.empty()) return std::nullopt;
  const std::filesystem::path folder = path.parent_path();
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder / ".", error)) {
    if (!entry.path().native().ends_with(".safetensors.index.json")) continue;
    const nlohmann::json files = ReadWeightMap(entry.path());
    if (!files.contains(name) || files[name] != path.filename().native()) continue;
    std::vector<std::string> listed;
    for (const auto& item : files.items()) {
      if (item.value().is_string()) listed.push_back(item.key());
    }
    if (const auto scale = ScaleAmong(listed, name)) {
      return ScaleLocation{*scale, folder / files[*scale].get<std::string>()};
    }
  }
  return std::nullopt;
}

}  // namespace gemm
