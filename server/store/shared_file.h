#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "common/os/descriptor.h"
#include "common/os/mapping.h"
#include "server/device/device.h"

namespace gemm {

/// Memory that the daemon and one client both map. The client can write it at any time, so it holds
/// matrix elements and nothing else.
class SharedFile {
 public:
  /// Sealed, so that the client cannot take pages from under the daemon. Throws kSystem.
  static std::shared_ptr<const Descriptor> Create(int64_t bytes);

  SharedFile(Device& device, const Descriptor& file, int64_t bytes)
      : device_(device), mapping_(file, bytes) {}
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;

  /// Slow, like Pin.
  ~SharedFile() { Unpin(); }

  const Mapping& mapping() const { return mapping_; }
  std::span<std::byte> bytes() const { return mapping_.bytes(); }

  /// Gives it its pages, and pins them. Where the system refuses, as WSL2 does, that is logged once
  /// and it stays unpinned. For one thread at a time.
  void Pin();
  void Unpin();
  bool pinned() const { return pinned_; }

 private:
  Device& device_;
  const Mapping mapping_;
  std::atomic<bool> pinned_ = false;
};

}  // namespace gemm
