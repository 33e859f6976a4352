// Unix sockets, and packets on them that may carry a file descriptor.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/os/descriptor.h"

namespace gemm {

/// `type` is as for socket(2). If these fail they return no descriptor, and errno says why.
Descriptor ConnectTo(const std::filesystem::path& path, int type);
Descriptor ListenAt(const std::filesystem::path& path, int type);

/// Like ConnectTo, from a socket to which the kernel has given an abstract name, where it allows
/// one.
Descriptor ConnectWithOwnName(const std::filesystem::path& path, int type);

struct Packet {
  std::string bytes;
  Descriptor file;
};

/// The largest packet that `socket` can send, and that ReceivePacket takes.
int64_t MostPacketBytes(const Descriptor& socket);

/// Never blocks. False if the connection has failed, or its other end does not read. `file` may be
/// empty.
bool SendPacket(const Descriptor& socket, std::string_view bytes, const Descriptor& file);

/// Waits until ReceivePacket would not block, at first without sleeping. False at `deadline`.
bool AwaitPacket(const Descriptor& socket,
                 std::optional<std::chrono::steady_clock::time_point> deadline);

/// Nothing if the connection has ended or failed, or the packet is too large.
std::optional<Packet> ReceivePacket(const Descriptor& socket);

}  // namespace gemm
