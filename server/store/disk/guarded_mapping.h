#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "common/os/descriptor.h"

namespace gemm {

/// A mapping of a file on disk. Where the system cannot read or write a page, as when the file has
/// been cut short or the disk has failed, it would end the process with SIGBUS. This one then turns
/// to zeros and is `broken`, so ask that after using its bytes. Thread-safe.
class GuardedMapping {
 public:
  /// Throws kSystem.
  GuardedMapping(const Descriptor& file, const std::filesystem::path& path, int64_t bytes,
                 bool writable);
  GuardedMapping(const GuardedMapping&) = delete;
  GuardedMapping& operator=(const GuardedMapping&) = delete;
  ~GuardedMapping();

  std::span<std::byte> bytes() const { return bytes_; }
  bool broken() const { return broken_; }

  /// How many a process may have, beside all of its other mappings.
  static int64_t Most();

 private:
  struct Registry;

  std::span<std::byte> bytes_;
  std::atomic<bool> broken_ = false;
};

}  // namespace gemm
