// Which small jobs can be computed as one, and what that job is. Pure.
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
  kRows,   ///< They share B; or they are searches, and share the corpus and its scale.
  kCols,   ///< They share A.
  kBatch,  ///< They share only their shapes.
};

/// The factor that a group of products reads where it lies.
std::optional<Input> SharedInput(JoinAxis axis);

/// Whether a group takes this input from each of its members, and not once for all.
bool IsOwnInput(const JobRequest& job, JoinAxis axis, size_t input);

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

/// A member's part in what its group pays.
int64_t WeightInGroup(const JobRequest& job);

struct JoinedJob {
  /// One member's own matrix.
  struct Part {
    BufferPtr buffer;
    Strided own;
    Strided in_block;
  };

  /// It has buffers for the shared inputs alone. All of its other views look into the block.
  JobRequest request;
  int64_t block_bytes = 0;
  std::vector<Part> inputs{};
  std::vector<Part> outputs{};
};

/// `members` have a key for `axis` in common. No element of the result depends on two of them.
JoinedJob Join(std::span<const JobRequest* const> members, JoinAxis axis);

}  // namespace gemm
