// The routines that the program would have called without this library.
#pragma once

#include <atomic>

#include "client/blas/call.h"
#include "client/blas/routines.h"

namespace gemm::blas {

/// How wide a routine's integers are. Where that is unknown, none of its arguments may be read: it
/// need not be a BLAS routine at all.
enum class Integers { k32, k64, kUnknown };

struct Own {
  void* routine;  ///< Null if the program has none.
  Integers integers;
};

/// One name, such as "dgemm_". Thread-safe, and needs no constructor to have run.
class OwnRoutine {
 public:
  constexpr OwnRoutine(const char* name, Form form) : name_(name), form_(form) {}

  Form form() const { return form_; }

  /// What the dynamic linker would have bound it to for the code at `caller`. Ends the program if
  /// that cannot be told, and the choice matters.
  Own For(const void* caller);

  /// Of the library that `routine`, which For gave, is in or depends on. Slow.
  OwnLibrary LibraryOf(const void* routine) const;

  /// Ends the program, for a call that cannot be passed on.
  [[noreturn]] void Refuse(const char* cause) const;

 private:
  // GemmBlasJump reads the first two.
  std::atomic<void*> global_ = nullptr;             // A BLAS routine that every caller is bound to.
  std::atomic<const void*> blas_caller_ = nullptr;  // The latest that is bound to one for good.
  std::atomic<Integers> global_integers_ = Integers::kUnknown;  // Set before global_.
  const char* name_;
  Form form_;
};

/// Whether the process has loaded a library, other than this one, whose name suggests a BLAS.
bool HasOwnBlas();

}  // namespace gemm::blas
