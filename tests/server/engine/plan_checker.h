#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include "server/engine/plan.h"

namespace gemm::test {

/// Follows a plan byte by byte without computing anything. It fails the test if a step leaves its
/// memory, reads what was never written, races with a step on another queue, or gives the kernel
/// what it does not take.
class PlanChecker {
 public:
  PlanChecker(const ProductRequest& request, const Tiling& tiling, const Residency& residency);

  const Addresses& addresses() const { return addresses_; }

  void Follow(const Step& step);

  /// Each element of D was written once, and nothing else in its buffer.
  void ExpectResultWrittenOnce() const;

 private:
  using Clock = std::array<int64_t, kQueues>;  // The latest step known to be over, on each queue.
  static constexpr Clock kNever = {kNoStep, kNoStep, kNoStep};

  struct Byte {
    Clock written = kNever;
    Clock read = kNever;
    int writes = 0;
  };
  struct Memory {
    std::vector<Byte> bytes;
    bool is_input = false;
    std::byte* base() { return reinterpret_cast<std::byte*>(this); }
  };

  std::byte* Add(int64_t bytes, bool is_input);
  void Touch(const Tile& tile, bool write);

  const Tiling& tiling_;
  std::deque<Memory> memories_;  // The first is D's.
  Addresses addresses_;
  std::vector<Clock> clocks_;  // By step.
  Clock latest_ = kNever;
  Queue queue_ = kComputeQueue;
};

/// Follows every step, and says whether a slab was added to the result. Such a step is followed as
/// one that only reads it.
bool FollowPlan(const Tiling& tiling, PlanChecker& checker);

void ExpectKernelTakes(const Kernel& kernel, const Multiply& op);

/// The bytes that a tile of planes covers, a band to a row.
Tile BytesOfPlanes(const Tile& planes, ElementType type, bool of_b);

/// A and B; or the bytes of their planes.
std::array<Tile, 2> FactorsRead(const Multiply& op);

}  // namespace gemm::test
