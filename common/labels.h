// What users may attach to a matrix or a job, and the words for a job's properties.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "gemm/job_status.h"
#include "gemm/view.h"

namespace gemm {

/// Of a matrix's name, and of a request id.
inline constexpr size_t kLongestLabel = 255;

/// Each of these throws kInvalidArgument.
void CheckName(std::string_view name);
void CheckRequestId(std::string_view request_id);

/// `view` has been checked.
void CheckArrayShape(const ArrayShape& shape, const ViewSpec& view);

inline constexpr std::array<std::string_view, 3> kPriorityNames = {"low", "normal", "high"};
inline constexpr std::array<std::string_view, 5> kJobStateNames = {"queued", "running", "succeeded",
                                                                   "failed", "cancelled"};

inline std::string_view Name(Priority priority) {
  return kPriorityNames.at(static_cast<size_t>(priority));
}
inline std::string_view Name(JobState state) {
  return kJobStateNames.at(static_cast<size_t>(state));
}

}  // namespace gemm
