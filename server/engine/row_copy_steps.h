// A row copy's steps. Only the rows that are wanted go to the device, a part of the output at a
// time.
#pragma once

#include <memory>
#include <vector>

#include "common/ops/row_copy.h"
#include "server/engine/place.h"
#include "server/engine/step.h"

namespace gemm {

/// The scratch memory is this many slots, each for one part of the output.
inline constexpr int kRowCopySlots = 4;

/// The size of a slot, with which the scratch memory is within `budget`.
int64_t RowCopySlotBytes(const RowCopy& copy, const DeviceTraits& traits, int64_t budget);

/// `places` has the inputs, and then the output.
Steps RowCopySteps(std::shared_ptr<const RowCopy> copy, std::vector<Place> places,
                   std::byte* scratch, int64_t slot_bytes, const DeviceTraits& traits);

}  // namespace gemm
