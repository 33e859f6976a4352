// Connecting to unix sockets, and listening on them.
#pragma once

#include <filesystem>

#include "common/os/descriptor.h"

namespace gemm {

/// `type` is as for socket(2). If these fail they return no descriptor, and errno says why.
Descriptor ConnectTo(const std::filesystem::path& path, int type);
Descriptor ListenAt(const std::filesystem::path& path, int type);

/// Like ConnectTo, from a socket to which the kernel has given an abstract name, where it allows
/// one.
Descriptor ConnectWithOwnName(const std::filesystem::path& path, int type);

}  // namespace gemm
