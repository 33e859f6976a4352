// The list of tensors with which a .safetensors file begins.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "client/formats/binary_array.h"

namespace gemm {

inline constexpr std::string_view kMetadataKey = "__metadata__";

struct Tensor {
  std::string dtype;
  Extents shape;
  int64_t begin = 0;  ///< In the data, which follows the header.
  int64_t end = 0;
};

using Tensors = std::map<std::string, Tensor>;

bool IsSafetensors(std::string_view bytes);

/// Takes the header off a file's `bytes`, and leaves the data. Sets `metadata` to the file's, as
/// JSON, if it has any. Throws kInvalidArgument.
Tensors TakeTensorList(std::string_view& bytes, std::string* metadata = nullptr);

/// Throws kInvalidArgument for a dtype that cannot be read.
const FileType& TypeOfTensor(const Tensor& tensor);

/// Its stored values, as ReadBinaryArray gives them.
Loaded ReadTensor(const Tensor& tensor, const FileContents& data);

}  // namespace gemm
