#pragma once

#include "server/engine/plan.h"
#include "server/engine/step.h"

namespace gemm {

/// The plan's steps in their envelope. If any matrix goes in pieces, `tiling` is no single piece.
Steps ProductSteps(const Tiling& tiling, const Addresses& addresses, Envelope envelope);

}  // namespace gemm
