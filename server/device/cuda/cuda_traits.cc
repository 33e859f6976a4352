#include "server/device/cuda/cuda_traits.h"

namespace gemm {

DeviceTraits TraitsOf(const cudaDeviceProp& properties, CudaLane& lane) {
  using enum ElementType;
  // A few milliseconds of each type on an H100.
  const auto work = [](int power) { return int64_t{1} << power; };
  DeviceTraits traits;
  for (const ElementType type : {kF64, kF32}) traits.kernel(type) = {.operand_type = type};
  for (const ElementType type : {kC128, kC64}) {
    traits.kernel(type) = {.operand_type = type, .step_work = work(34)};
  }
  // Our own kernels split k only for a small D, so its length alone can make a step long.
  traits.kernel(kI32) = {.operand_type = kI32, .max_edge = 65536, .step_work = work(36)};
  traits.kernel(kI64) = {.operand_type = kI64, .max_edge = 65536, .step_work = work(34)};

  // Tensor cores want rows of 16 bytes, and take 8-bit operands with k contiguous only.
  for (const ElementType type : {kF16, kBF16}) {
    traits.kernel(type) = {
        .operand_type = type, .narrow_type = type, .fast_multiple = 8, .step_work = work(40)};
  }
  if (properties.major < 8) traits.kernel(kBF16) = traits.kernel(kF32);
  // cuBLASLt may refuse a longer edge; and one call's sums cannot overflow, so none saturates.
  traits.kernel(kI8) = {.operand_type = kI8,
                        .multiple = 16,
                        .k_contiguous = true,
                        .max_edge = 65536,
                        .step_work = work(40)};
  traits.kernel(kF8E4M3) = {.operand_type = kF8E4M3,
                            .narrow_type = kBF16,
                            .multiple = 16,
                            .k_contiguous = true,
                            .step_work = work(40)};
  const bool has_fp8 = (properties.major * 10) + properties.minor >= 89 && lane.HasKernel(kF8E4M3);
  if (!has_fp8) traits.kernel(kF8E4M3) = traits.kernel(kF16);
  traits.kernel(kF8E5M2) = traits.kernel(kF16);  // No kernel takes two e5m2 operands.
  return traits;
}

}  // namespace gemm
