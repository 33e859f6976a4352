#pragma once

#include "server/device/routine_library.h"

namespace gemm {

/// OpenBLAS's BLAS and LAPACK. Unlike other libraries, it is thread-safe.
RoutineLibrary& CpuRoutines();

}  // namespace gemm
