// Unix sockets, and packets on them that may carry a file descriptor.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/descriptor.h"

namespace gemm {

/// `type` is as for socket(2). If these fail they return no descriptor, and errno says why.
Descriptor ConnectTo(const std::filesystem::path& path, int type);
Descriptor ListenAt(const std::filesystem::path& path, int type);

struct Packet {
  std::string bytes;
  Descriptor file;
};

/// False if the connection has failed. `file` may be empty.
bool SendPacket(const Descriptor& socket, std::string_view bytes, const Descriptor& file);

/// Nothing if the connection has ended or failed, or the packet exceeds 4 KiB.
std::optional<Packet> ReceivePacket(const Descriptor& socket);

}  // namespace gemm
