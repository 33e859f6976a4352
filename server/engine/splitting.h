// Whether a product is faster by way of planes. It follows from shapes, places and the device's
// traits, and never from a timing. Pure.
#pragma once

#include "server/engine/tiling.h"

namespace gemm {

/// `plain` has the views and the kernel that the product has otherwise, and k is not 0.
bool SplittingPays(const Tiling& plain, const Kernel& planes, const DeviceTraits& traits,
                   const Residency& residency);

}  // namespace gemm
