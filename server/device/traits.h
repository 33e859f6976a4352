// All that the planner knows about a device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "common/base/arithmetic.h"
#include "common/matrix/type_rules.h"

namespace gemm {

/// Every product has a tiling within this budget.
inline constexpr int64_t kLeastDeviceBudget = 64 * kKiB;

/// What a device's Multiply needs for one compute type.
struct Kernel {
  /// The type of its operands: the compute type, or one that holds it.
  ElementType operand_type = ElementType::kF64;
  /// A result type that it can write directly, besides the sum type.
  std::optional<ElementType> narrow_type{};
  /// m, n, k, offsets and strides are multiples of this power of two.
  int64_t multiple = 1;
  /// It is several times slower unless they are multiples of this one, m aside if A is row-major.
  int64_t fast_multiple = 1;
  /// A is row-major and B is column-major.
  bool k_contiguous = false;
  /// The most that m, n and k may be.
  int64_t max_edge = int64_t{1} << 24;
  /// Multiply-adds in a step of the wanted length.
  int64_t step_work = int64_t{1} << 36;
  /// Multiply can apply scales to the rows and the columns. `multiple` is then at least 4.
  bool takes_scales = false;
  /// Its operands are planes of `operand_type`, and `multiple` does not bind D.
  bool planes = false;
  /// The elements of D that keep the whole device busy, if fewer take as long.
  int64_t full_piece = 0;
};

struct DeviceTraits {
  /// Whether it works on host memory in place, with no uploads or downloads.
  bool shares_host_memory = false;
  /// Whether its own memory is taken from the host's, though it is used by way of copies.
  bool integrated = false;
  /// A step moves between these many bytes, where the product is large enough.
  int64_t least_step_bytes = 2 * kMiB;
  int64_t most_step_bytes = 64 * kMiB;
  /// The most of one job's steps that are on the device at once: enough to keep its queues busy,
  /// and few enough that the job gives way soon.
  size_t steps_in_flight = 16;
  /// Panels narrower than this copy and multiply slowly.
  int64_t least_panel = 256;
  /// A step goes through this many times more bytes of the device's own memory than it may move.
  int64_t local_speedup = 64;
  /// Work that is too much for a step is cut along k down to this depth, before D is cut.
  int64_t least_slab = int64_t{1} << 16;
  /// The most matrices in one Multiply.
  int64_t max_batch = 32768;
  std::array<Kernel, kElementTypes.size()> kernels{};

  /// For the compute types that have a faster way for large products.
  std::array<std::optional<Kernel>, kElementTypes.size()> plane_kernels{};
  /// With less memory for a job's tiles, they are too small for that.
  int64_t least_split_budget = 128 * kMiB;
  /// Products take that way even where it is slower, so that small ones can check it.
  bool always_splits = false;

  Kernel& kernel(ElementType compute_type) { return kernels[static_cast<size_t>(compute_type)]; }
  const Kernel& kernel(ElementType compute_type) const {
    return kernels[static_cast<size_t>(compute_type)];
  }
  std::optional<Kernel>& plane_kernel(ElementType compute_type) {
    return plane_kernels[static_cast<size_t>(compute_type)];
  }
  const std::optional<Kernel>& plane_kernel(ElementType compute_type) const {
    return plane_kernels[static_cast<size_t>(compute_type)];
  }
};

/// Multiply takes no leading dimension of this many bytes: OpenBLAS counts in int, and one of
/// cuBLASLt 13.1's algorithms answers wrongly from here on.
inline constexpr int64_t kLeadingBytesLimit = int64_t{1} << 31;

}  // namespace gemm
