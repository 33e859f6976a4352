// Finding and reading the scale that a quantised checkpoint stores beside a tensor.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/loaded.h"
#include "client/formats/safetensors_header.h"

namespace gemm {

struct ScaleOptions {
  bool unscaled = false;  ///< Whether the stored values are wanted, whatever they stand for.
  std::string flag{};     ///< That which can give this operand another scale, if there is one.
  std::string line{};     ///< What that flag has a value for, in the result: "row" or "column".
  bool replaced = false;  ///< Whether `flag` is given.
};

/// The tensors of a shard, and of the others that an index lists with it.
struct CheckpointNames {
  std::map<std::string, std::filesystem::path> files;  ///< Empty for the shard's own.
  std::vector<std::string> sorted;
  std::set<std::string> indexed;  ///< Those that an index places in the shard.
};

/// One file of a checkpoint.
struct Shard {
  std::filesystem::path path;  ///< Empty for a pipe.
  Tensors tensors;
  std::string_view data;
  mutable std::optional<CheckpointNames> names{};  ///< Found when they are first needed.
};

/// Sets the scale of `loaded`, the tensor `name` of `shard`, if it has one; or notes that the scale
/// is not used. An index beside the file may place it in another shard. Throws kInvalidArgument if
/// the tensor's true values are not known to be its stored ones times that scale.
void AttachScale(Loaded& loaded, const std::string& name, const Shard& shard,
                 const ScaleOptions& options);

}  // namespace gemm
