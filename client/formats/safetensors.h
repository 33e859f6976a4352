// Hugging Face's .safetensors files.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "client/formats/collection.h"
#include "client/formats/input_file.h"
#include "client/formats/loaded.h"
#include "client/formats/output_file.h"

namespace gemm {

/// A tensor is read with its scale if it is quantised, and is viewed where it lies unless it must
/// be widened. `path` is the file's, or empty for a pipe.
std::unique_ptr<Collection> OpenSafetensors(const FileContents& file,
                                            const std::filesystem::path& path = {});

/// As JSON, or empty. Throws kInvalidArgument.
std::string MetadataOf(std::string_view bytes);

/// Throws kInvalidArgument if WriteSafetensors cannot write such a tensor.
void CheckTensor(ElementType type, const std::string& name);

/// Writes a row-major matrix as the only tensor. `shape` has as many elements, and `name` is
/// UTF-8.
void WriteSafetensors(const Matrix& matrix, const Extents& shape, const std::string& name,
                      Sink& sink, std::string_view metadata = "");

}  // namespace gemm
