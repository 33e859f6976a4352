// Where a job's memory is.
#pragma once

#include <cstddef>
#include <cstdint>

#include "server/device/device.h"

namespace gemm {

/// Of one input or output.
struct Place {
  std::byte* host = nullptr;
  std::byte* device = nullptr;  ///< The whole buffer, if the device works on it where it lies.
  int64_t bytes_to_fill = 0;    ///< Its size, if the steps must first copy it there.
  bool has_port = false;        ///< The device reaches its place on the host only in pieces.
};

/// Of a form that is kept.
struct FormPlace {
  std::byte* device = nullptr;
  bool must_make = false;
};

/// Copies that go before and after a job's steps. Those may use what they touch on the compute
/// queue only.
struct Envelope {
  Gather before{};
  Scatter after{};
};

/// Equal slots in a job's scratch memory, used in turn.
struct Area {
  int64_t offset = 0;  ///< Bytes.
  int64_t slot_bytes = 0;
  int slots = 0;

  int64_t OffsetOf(int64_t slot) const { return offset + (slot * slot_bytes); }

  /// One that follows the first `bytes` of the scratch memory, and adds itself to those.
  static Area Append(int64_t& bytes, int slots, int64_t slot_bytes) {
    const Area area{bytes, RoundUp(slot_bytes, Allocator::kAlignment), slots};
    bytes += slots * area.slot_bytes;
    return area;
  }
};

}  // namespace gemm
