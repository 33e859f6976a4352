// NumPy's .npz files: zip archives of .npy files.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/collection.h"
#include "client/formats/output_file.h"

namespace gemm {

bool IsZip(std::string_view bytes);

/// The names of the files in any zip archive. Throws kInvalidArgument.
std::vector<std::string> ZipMembers(std::string_view bytes);

std::unique_ptr<Collection> OpenNpz(std::string_view bytes, const ReadLimits& limits);

/// Writes a row-major matrix as the only array, uncompressed as numpy.savez does.
void WriteNpz(const Matrix& matrix, const Extents& shape, const std::string& name, Sink& sink);

}  // namespace gemm
