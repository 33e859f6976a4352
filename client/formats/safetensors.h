// Hugging Face's .safetensors files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "client/formats/checkpoint.h"
#include "client/formats/input_file.h"
#include "client/formats/loaded.h"
#include "client/formats/output_file.h"

namespace gemm {

/// The tensor of that name, or else the only one, with its scale if it is quantised. It is viewed
/// where it lies, unless it must be widened. `path` is the file's, or empty for a pipe. Throws
/// kInvalidArgument.
Loaded ReadSafetensors(const FileContents& file, const std::optional<std::string>& name,
                       const std::filesystem::path& path = {}, const ScaleOptions& options = {});

/// The metadata, as JSON or empty, of a file that is to be written anew with the tensor `name`.
/// Throws kInvalidArgument if it holds any other.
std::string MetadataToKeep(std::string_view bytes, const std::optional<std::string>& name);

/// Throws kInvalidArgument if WriteSafetensors cannot write such a tensor.
void CheckTensor(ElementType type, const std::string& name);

/// Writes a row-major matrix as the only tensor. `shape` has as many elements.
void WriteSafetensors(const Matrix& matrix, const Extents& shape, const std::string& name,
                      Sink& sink, std::string_view metadata = "");

}  // namespace gemm
