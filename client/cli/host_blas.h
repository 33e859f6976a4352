#pragma once

#include <string>

#include "gemm/view.h"

namespace gemm {

/// This machine's own BLAS. It is loaded on demand and for good, not linked: its threads would
/// start with every command, and a machine that is only a client need not have it.
class HostBlas {
 public:
  static constexpr const char* kDefaultLibrary = "libopenblas.so.0";

  /// The name of the CBLAS routine for a type. Refuses a type that has none.
  static const char* RoutineFor(ElementType type);

  /// Throws kSystem if it cannot be loaded. It may change the environment, so call it before any
  /// other thread has started.
  HostBlas(const std::string& library, ElementType type);

  /// Such as "OpenBLAS, Haswell kernels, 8 threads".
  const std::string& description() const { return description_; }

  /// All three are square, packed and row-major, and of this type.
  void Multiply(const MutableView& out, const View& a, const View& b) const;

 private:
  void* routine_;
  std::string description_;
};

}  // namespace gemm
