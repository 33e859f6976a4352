// The faults that NVIDIA lists for cuBLAS and that gemmd's calls could meet, and how each is
// avoided. Pure, and needs no CUDA header. The numbers are those of CUDA's release notes.
//
// CUB-9572 is avoided by kLeadingBytesLimit. The other listed faults need what gemmd never asks
// for: epilogues, block scales, emulation, grouped products, or alpha and beta on the device.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gemm/element_type.h"
#include "server/device/cuda/gpu_info.h"

namespace gemm {

struct Workarounds {
  /// Operand types that cuBLAS must not be given. A wider type stands in for each.
  std::vector<ElementType> widened{};
  /// The most that m and n may be.
  int64_t max_edge = INT64_MAX;
  /// A batch whose matrices share elements is multiplied one matrix at a time.
  bool splits_shared_batches = false;
  bool small_clusters_only = false;
  /// One line for the log about each workaround that costs speed.
  std::vector<std::string> notes{};
};

/// Why gemmd cannot work on this GPU with this cuBLAS, or nothing if it can.
std::optional<std::string> WhyUnusable(const GpuInfo& gpu);

Workarounds WorkaroundsFor(const GpuInfo& gpu);

struct LtAlgorithm {
  int32_t id = 0;
  int32_t splits_of_k = 0;
  bool small_cluster = false;  ///< Its clusters are known to have one or two blocks.

  bool operator==(const LtAlgorithm&) const = default;
};

/// The nearest settings of `algorithm` that are not known to be wrong: its own, if they are sound.
LtAlgorithm WithSoundSettings(LtAlgorithm algorithm, int64_t k, const Workarounds& workarounds);

}  // namespace gemm
