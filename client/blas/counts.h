// The counts of GEMM_BLAS_LOG. A process and all that it forks have one set, because workers often
// end with _exit or by a signal. The first process prints it at its exit.
#pragma once

namespace gemm::blas {

/// Starts to count if GEMM_BLAS_LOG now asks for it, unless that has been done. It runs when the
/// library is loaded, and is for a program that sets the variable itself. Not thread-safe.
void StartCounting();

/// Thread-safe.
void CountSent();
void CountKept();

}  // namespace gemm::blas
