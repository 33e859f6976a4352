#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/os/descriptor.h"

namespace gemm {

/// A file in memory, mapped so that all who map it see each other's writes.
class Mapping {
 public:
  /// Throws kSystem.
  Mapping(const Descriptor& file, int64_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

  /// Gives it all of its pages now, on several threads. New ones are charged to this process.
  void Populate() const;

  /// The same for a part of a mapping that begins with a page, on this thread.
  static void Populate(std::span<std::byte> part);

  /// From now on its writes are its own. The contents and the address stay. Safe in the child of a
  /// fork. Aborts if the system refuses. `file` is -1 if its descriptor has gone, and all is then
  /// copied.
  void MakePrivate(int file) const noexcept;

  /// After MakePrivate: copies every page, so that others' writes no longer show either.
  void CopyPages() const noexcept;

  /// A forked child does not get it.
  void KeepFromChildren() const;

  /// Gives its pages back to the system, in every process that maps the file.
  void Empty() const;

 private:
  std::span<std::byte> bytes_;
};

}  // namespace gemm
