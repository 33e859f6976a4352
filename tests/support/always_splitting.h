#pragma once

#include "server/device/cuda/cuda_traits.h"

namespace gemm::test {

/// Every product that can goes by way of planes: with the device's own kernels for them, or else
/// with an H100's, which the CPU can run too.
inline DeviceTraits AlwaysSplitting(DeviceTraits traits) {
  const DeviceTraits h100 = TraitsOf({.capability = 90,
                                      .multiprocessors = 132,
                                      .f32_per_f64 = 2,
                                      .plane_kernels = PlaneKernels::kHopper},
                                     {});
  if (!traits.plane_kernel(ElementType::kI32)) traits.plane_kernels = h100.plane_kernels;
  traits.always_splits = true;
  traits.least_split_budget = kMiB;
  return traits;
}

}  // namespace gemm::test
