#pragma once

#include <sys/stat.h>

#include <atomic>

#include "common/os/descriptor.h"

namespace gemm {

/// A library's descriptor of a socket or a file in memory. A program that does not know of it may
/// close it, and open another file under the same number. That file is left alone. Thread-safe.
class GuardedDescriptor {
 public:
  explicit GuardedDescriptor(Descriptor owned) : number_(owned.Release()) { fstat(number_, &own_); }
  GuardedDescriptor(const GuardedDescriptor&) = delete;
  GuardedDescriptor& operator=(const GuardedDescriptor&) = delete;
  ~GuardedDescriptor() { Close(); }

  /// -1 once it has been closed, here or by the program.
  int get() const {
    const int number = number_;
    struct stat now{};
    const bool same =
        fstat(number, &now) == 0 && now.st_dev == own_.st_dev && now.st_ino == own_.st_ino;
    return same ? number : -1;
  }

  /// Safe in the child of a fork.
  void Close() noexcept {
    const Descriptor closing(get());
    number_ = -1;
  }

 private:
  std::atomic<int> number_;
  struct stat own_{};
};

}  // namespace gemm
