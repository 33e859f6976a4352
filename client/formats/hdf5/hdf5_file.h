// HDF5 files, among them MATLAB's of version 7.3 and those of Octave's save -hdf5.
#pragma once

#include <memory>
#include <string_view>

#include "client/formats/collection.h"

namespace gemm {

bool IsHdf5(std::string_view bytes);
bool IsMat73(std::string_view bytes);

/// Datasets are called "/GROUP/NAME", but MATLAB's variables "NAME" and "STRUCT.FIELD". The
/// variables of MATLAB and Octave have the axes that they have there. No other file is opened.
std::unique_ptr<Collection> OpenHdf5(std::string_view bytes, const ReadLimits& limits);

}  // namespace gemm
