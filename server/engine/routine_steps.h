// A routine's steps: whole matrices go up, one step computes, and the outputs come down.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/ops/routine.h"
#include "server/engine/step.h"

namespace gemm {

/// A routine as a job has it.
struct RoutineJob {
  struct Target {
    Strided view;                ///< In its buffer.
    bool only_triangle = false;  ///< The rest of it need not be written.
  };

  RoutineProblem problem;
  std::vector<Target> targets{};  ///< One for each output that is wanted.
  int64_t workspace_bytes = 0;    ///< Known once the job has been prepared.
};

/// Where one of a job's buffers is.
struct RoutinePlace {
  std::byte* host = nullptr;
  bool has_replica = false;
  std::byte* replica = nullptr;
  int64_t bytes_to_fill = 0;  ///< Of an input's replica.
};

/// `places` has the routine's inputs, and then its targets. Only their `has_replica` counts here.
int64_t ScratchBytes(const RoutineJob& job, const std::vector<RoutinePlace>& places);

/// A step's matrix is an index of `places`.
Steps RoutineSteps(const std::shared_ptr<const RoutineJob>& job,
                   const std::vector<RoutinePlace>& places, std::byte* scratch, int64_t step_bytes);

}  // namespace gemm
