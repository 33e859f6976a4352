// MATLAB's .mat files of versions 5 to 7. Those of version 7.3 are HDF5.
#pragma once

#include <memory>
#include <string_view>

#include "client/formats/collection.h"

namespace gemm {

bool IsMat(std::string_view bytes);

/// A struct's fields are called "S.FIELD".
std::unique_ptr<Collection> OpenMat(std::string_view bytes, const ReadLimits& limits);

}  // namespace gemm
