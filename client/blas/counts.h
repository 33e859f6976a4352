// Counting calls. A process and all that it forks have one set of counts, because workers often end
// with _exit or by a signal. With GEMM_BLAS_LOG, the first process prints it at its exit. Under
// `gemm-client run`, the programs that they start share it too.
#pragma once

#include <cstdint>

#include "client/blas/call.h"
#include "client/blas/routines.h"

namespace gemm::blas {

/// Starts to count if the environment now asks for it, unless that has been done. It runs when the
/// library is loaded, and is for a program that sets the variable itself. Not thread-safe.
void StartCounting();

/// Of a clock that never goes back.
int64_t Nanoseconds();

/// Times one call, if calls are counted. Thread-safe.
class CountedCall {
 public:
  explicit CountedCall(Form form);

  /// It is counted before the program's own routine runs, which may never return.
  void Count(Outcome outcome);
  void End() const;

 private:
  Form form_;
  int64_t began_;
  bool was_sent_ = false;
};

}  // namespace gemm::blas
