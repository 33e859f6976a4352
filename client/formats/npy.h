// NumPy's .npy files.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "client/formats/file.h"
#include "client/formats/loaded.h"

namespace gemm {

bool IsNpy(std::string_view bytes);

/// Views the file where it lies, unless it must be widened or reordered. Throws kInvalidArgument.
Loaded ReadNpy(const FileContents& file);

/// Throws kInvalidArgument for a type that NumPy lacks.
void CheckNpyType(ElementType type);

/// Writes a row-major matrix as an array of `shape`, which has as many elements.
void WriteNpy(const Matrix& matrix, std::span<const int64_t> shape, Sink& sink);

}  // namespace gemm
