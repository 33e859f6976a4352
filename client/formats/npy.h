// NumPy's .npy files.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "client/formats/collection.h"
#include "client/formats/input_file.h"
#include "client/formats/loaded.h"
#include "client/formats/output_file.h"

namespace gemm {

bool IsNpy(std::string_view bytes);

/// Views the file where it lies, unless it must be widened or reordered. Throws kInvalidArgument.
Loaded ReadNpy(const FileContents& file);

/// Sets its extents and type from the header alone. Throws kInvalidArgument.
void DescribeNpy(std::string_view bytes, Entry& entry);

/// Whether another array follows the first, as after several calls of numpy.save on an open file.
bool HoldsSeveralArrays(std::string_view bytes);

/// Throws kInvalidArgument for a type that NumPy lacks.
void CheckNpyType(ElementType type);

/// What comes before the elements of a row-major array.
std::string NpyHeader(ElementType type, std::span<const int64_t> shape);

/// Writes a row-major matrix as an array of `shape`, which has as many elements.
void WriteNpy(const Matrix& matrix, std::span<const int64_t> shape, Sink& sink);

}  // namespace gemm
