// What the names in a quantised checkpoint say about one of its tensors.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gemm {

/// The tensors that are needed to give another its true values.
struct Companions {
  std::vector<std::string> scales;
  std::vector<std::string> zero_points;
};

/// Those of `name` among `tensors`, which are sorted. Each library has its own names, so any of the
/// same layer counts, unless it is plainly that of an activation or of another tensor.
Companions FindCompanions(const std::string& name, const std::vector<std::string>& tensors);

/// Whether the name is one under which several values are stored in each element.
bool NamesPackedWeights(std::string_view name);

/// All of a name before its last part: "model.fc." for "model.fc.weight".
inline std::string_view LayerOf(std::string_view name) {
  return name.substr(0, name.rfind('.') + 1);
}

enum class ScaleMeaning {
  kFactor,      ///< It multiplies the stored values.
  kRowMaximum,  ///< It is the true value of 127 in each row.
};

/// What `scale` is to the tensor `name`, if a known convention has that pair of names.
std::optional<ScaleMeaning> MeaningOf(std::string_view scale, std::string_view name);

}  // namespace gemm
