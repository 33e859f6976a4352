// gzip, zstd, xz and bzip2.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string_view>

#include "client/formats/input_file.h"
#include "client/formats/output_file.h"
#include "client/formats/read_limits.h"

namespace gemm {

/// Gives a stream's next bytes, which last until the next call. Empty at the end, once the checksum
/// has been found right. Throws kInvalidArgument.
using Blocks = std::function<std::string_view()>;

bool IsCompressed(std::string_view bytes);

/// What compressed `bytes` hold.
Blocks Decompress(std::string_view bytes);

/// Likewise for gzip's or zlib's form alone.
Blocks Inflate(std::string_view bytes);

/// Reads a stream into memory: all of it, or up to the block that makes `enough` bytes.
FileContents Gather(const Blocks& next, const ReadLimits& limits,
                    size_t enough = std::numeric_limits<size_t>::max());

/// Whether it is ".gz" or the like.
bool IsCompressedExtension(std::string_view extension);

/// Compresses what `write` writes, as that extension says.
void Compress(std::string_view extension, Sink& sink, const std::function<void(Sink&)>& write);

}  // namespace gemm
