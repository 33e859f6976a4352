// Which small jobs can be computed as one product, and what that product is. Pure.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "server/device/traits.h"
#include "server/jobs/job.h"

namespace gemm {

/// The dimension of D along which the members' results follow each other.
enum class JoinAxis {
  kRows,   ///< They share B.
  kCols,   ///< They share A.
  kBatch,  ///< They share only their shapes.
};

/// The input that a group reads where it lies. All others are the members' own.
std::optional<Input> SharedInput(JoinAxis axis);

/// Jobs can be joined if they have a key in common. A key holds the address of a shared buffer, so
/// it means nothing once its job is gone.
using JoinKey = std::array<int64_t, 26>;

struct WayToJoin {
  JoinAxis axis = JoinAxis::kBatch;
  JoinKey key{};
  int64_t own_bytes = 0;  ///< What the job adds to a group's block.
  /// Whether a group takes its time in reading the shared matrix, however few members it has.
  bool shares_much = false;
};

/// The best first. There is none for a job that is reproducible, large, empty or a batch itself,
/// or that has a lent matrix.
std::vector<WayToJoin> WaysToJoin(const JobRequest& job, const DeviceTraits& traits);

/// The most that a group's members may be, and may own together.
inline constexpr int64_t kMostMembers = 256;
int64_t MostGroupBytes(const DeviceTraits& traits);

struct JoinedProduct {
  /// Where one member's matrices lie in the block. Each has the shape of the member's own view.
  struct Part {
    PerInput<std::optional<Strided>> inputs{};
    Strided d;
  };

  Product product;  ///< All of its views look into the block, except for the shared input's.
  int64_t block_bytes = 0;
  std::vector<Part> parts{};
};

/// `members` have a key for `axis` in common. No element of the result depends on two of them.
JoinedProduct Join(std::span<const JobRequest* const> members, JoinAxis axis);

}  // namespace gemm
