// Hugging Face's .safetensors files.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/file.h"
#include "client/formats/loaded.h"

namespace gemm {

bool IsSafetensors(std::string_view bytes);

/// The tensor of that name, or else the only one. It is viewed where it lies, unless it must be
/// widened. Throws kInvalidArgument.
Loaded ReadSafetensors(const FileContents& file, const std::optional<std::string>& name);

/// In order. Throws kInvalidArgument.
std::vector<std::string> TensorNames(std::string_view bytes);

/// Throws kInvalidArgument if WriteSafetensors cannot write such a tensor.
void CheckTensor(ElementType type, const std::string& name);

/// Writes a row-major matrix as the only tensor. `shape` has as many elements.
void WriteSafetensors(const Matrix& matrix, const Extents& shape, const std::string& name,
                      Sink& sink);

}  // namespace gemm
