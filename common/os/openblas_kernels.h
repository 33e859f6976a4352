#pragma once

#include <cstdlib>
#include <string_view>

namespace gemm {

/// OpenBLAS takes a processor that is newer than itself for a Prescott, and is then several times
/// slower. If that is what it has `chosen`, and the user has not, this names better kernels in the
/// environment and returns true. OpenBLAS must then choose again. Call it before starting threads.
inline bool NameBetterOpenBlasKernels(std::string_view chosen) {
  constexpr const char* kVariable = "OPENBLAS_CORETYPE";
  if (chosen != "Prescott" || std::getenv(kVariable) != nullptr) return false;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl")) return setenv(kVariable, "SkylakeX", 1) == 0;
  if (__builtin_cpu_supports("avx2")) return setenv(kVariable, "Haswell", 1) == 0;
#endif
  return false;
}

}  // namespace gemm
