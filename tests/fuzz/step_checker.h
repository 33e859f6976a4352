#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string_view>

#include "server/engine/plan.h"

namespace gemm::test {

/// Whether all of `view` lies in a buffer of `bytes`. It shares no arithmetic with the product.
bool LiesInside(const Strided& view, int64_t bytes);

/// Checks each step of a plan by itself, in constant time, so that the product may have any size.
/// It fails the test if a step leaves its memory, writes an input, reaches the host from the
/// device, is too long, or breaks a rule of operation.h or of the traits.
class StepChecker {
 public:
  /// `request` has an output. If `cold`, the plan must fill the replicas and make the forms.
  StepChecker(const ProductRequest& request, const Tiling& tiling, const DeviceTraits& traits,
              const Residency& residency, bool cold);

  const Addresses& addresses() const { return addresses_; }

  void Check(const Step& step);

  /// After the last step: as many elements were written as D has, and all of k went into each.
  void ExpectComplete() const;

  /// The bytes of all the memories and of all the tiles so far.
  double bytes() const { return bytes_; }

 private:
  enum class Place { kHost, kDevice };
  struct Memory {
    std::string_view name;
    int64_t bytes = 0;
    Place place = Place::kDevice;
    bool writable = false;
  };

  std::byte* Add(const Memory& memory);
  void Read(const Tile& tile, Place place = Place::kDevice);
  void Write(const Tile& tile, Place place = Place::kDevice);
  void CheckCopy(const Tile& to, Place to_place, const Tile& from, Place from_place);
  void CheckRepack(const Repack& op);
  void CheckMultiply(const Multiply& op);
  void CheckFinish(const Finish& op);

  const Tiling& tiling_;
  const DeviceTraits& traits_;
  std::deque<Memory> memories_;  // A tile's base is the address of one of these.
  Addresses addresses_;
  int64_t steps_ = 0;
  double bytes_ = 0;
  __int128_t written_ = 0;
  __int128_t work_ = 0;
};

}  // namespace gemm::test
