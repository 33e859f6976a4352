// The part of a tiling that does not depend on the size of its tiles: how the product is turned,
// and what has to happen to each matrix on its way to or from Multiply. Pure.
#pragma once

#include "server/engine/tiling.h"

namespace gemm {

/// A tiling with its views and routes, and a single slab, but no other sizes.
Tiling ChooseRoutes(const Product& product, const DeviceTraits& traits, const Residency& residency);

/// Sets `finishes`, `realigns` and `fuses_scales`, which depend on whether k is cut.
void ChooseEnding(Tiling& tiling);

}  // namespace gemm
