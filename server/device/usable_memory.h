#pragma once

#include <cstdint>
#include <filesystem>

namespace gemm {

/// The bytes that this process may use: the machine's memory, or the least limit of its control
/// group and those above it. `root` is where /proc and /sys are found.
int64_t UsableMemory(const std::filesystem::path& root = "/");

}  // namespace gemm
