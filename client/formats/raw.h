// Files of bare elements, which their user describes.
#pragma once

#include <string_view>

#include "client/formats/input_file.h"
#include "client/formats/loaded.h"

namespace gemm {

/// Reads "3x4" or "8x3x4". Throws kInvalidArgument.
Extents ParseShape(std::string_view text);

/// `description` is "TYPE:SHAPE[:col]". Views the file where it lies. Throws kInvalidArgument.
Loaded ReadRaw(const FileContents& file, std::string_view description);

}  // namespace gemm
