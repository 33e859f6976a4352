// What gemmd's choices about a GPU depend on. None of it is measured, so the same GPU and library
// always lead to the same choices. Needs no CUDA header.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "common/base/text.h"

namespace gemm {

/// cuBLAS's own number, which is not its toolkit's: CUDA 13.2 has cuBLAS 13.3.0.
struct CublasVersion {
  int major = 0;
  int minor = 0;
  int patch = 0;

  auto operator<=>(const CublasVersion&) const = default;
};

inline std::string ToText(const CublasVersion& version) {
  return Cat(version.major, ".", version.minor, ".", version.patch);
}

/// Which instructions this build has for products of planes on a GPU.
enum class PlaneKernels { kNone, kCommon, kHopper };

struct GpuInfo {
  int ordinal = 0;
  std::string name{};
  int capability = 0;  ///< 86 for compute capability 8.6.
  int multiprocessors = 0;
  int f32_per_f64 = 0;  ///< How many times faster single precision is.
  int64_t memory_bytes_per_second = 0;
  bool integrated = false;  ///< Its memory is the host's.
  bool mps = false;         ///< This process shares it through the Multi-Process Service.
  CublasVersion cublas{};   ///< The one that is loaded.
  PlaneKernels plane_kernels = PlaneKernels::kNone;
  bool may_split_f32 = true;  ///< The operator has not forbidden it.

  int generation() const { return capability / 10; }
};

}  // namespace gemm
