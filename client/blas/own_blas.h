// The routines that the program would have called without this library.
#pragma once

#include <atomic>

namespace gemm::blas {

/// One name, such as "dgemm_". Thread-safe, and needs no constructor to have run.
class OwnRoutine {
 public:
  constexpr explicit OwnRoutine(const char* name) : name_(name) {}

  /// What the dynamic linker would have bound it to for the code at `caller`. Null if there is
  /// none.
  void* For(const void* caller);

 private:
  const char* name_;
  std::atomic<void*> global_ = nullptr;
};

/// Whether the process has loaded a library, other than this one, whose name suggests a BLAS.
bool HasOwnBlas();

}  // namespace gemm::blas
