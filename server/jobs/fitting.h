// Which of a job's matrices get replicas on a device, and the grant of all that it needs there.
#pragma once

#include <optional>
#include <vector>

#include "server/jobs/placement.h"

namespace gemm {

/// Matrices count through the job's inputs and then its outputs. The replicas leave a quarter of
/// the room for tiles.
class Fitting {
 public:
  /// If `room` is what other jobs leave, the replicas that they hold are paid for.
  Fitting(const JobRequest& job, const DeviceTraits& traits, DeviceMemory& memory, int64_t room,
          bool left_by_others);

  /// These add what they can, and forms come after all else. What is there already comes first.
  void AddInputs();
  void Add(size_t matrix);
  /// Its index, for FormAt.
  std::optional<size_t> AddForm(size_t input, const Form& form);

  /// Whether the device works on it where it lies. One without a buffer does.
  bool resident(size_t matrix) const { return replica_of_[matrix] || in_place(matrix); }

  /// The inputs that must reach the host before the job can read them here.
  std::vector<BufferPtr> ToSave() const;

  /// Tiles leave a quarter of the rest, so that another caller's job can start beside this one.
  int64_t scratch_budget() const;

  /// The placement has no steps yet.
  PlacementAttempt Take(int64_t scratch_bytes, const Claim& claim) const;

  /// Those without a buffer have no address.
  std::vector<Place> PlacesIn(const Placement& placement) const;
  static FormPlace FormAt(const Placement& placement, std::optional<size_t> index);

 private:
  const BufferPtr& buffer(size_t matrix) const;
  bool in_place(size_t matrix) const;
  bool TryPay(const Buffer& buffer, const std::optional<Form>& form, bool named_before);

  const JobRequest* job_;
  DeviceMemory* memory_;
  bool shares_host_memory_;
  int64_t bytes_ = 0;
  int64_t left_;
  int64_t least_left_;
  bool left_by_others_;
  std::vector<std::optional<size_t>> replica_of_;  // Indexes among the grant's replicas.
  std::vector<BufferPtr> buffers_;
  std::vector<DeviceMemory::BufferForm> forms_;
};

}  // namespace gemm
