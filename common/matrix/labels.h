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

bool IsValidName(std::string_view name);

/// "NAME", or "OWNER/NAME" for a matrix that another caller has shared. It borrows the text.
struct QualifiedName {
  std::string_view owner;  ///< Empty for one's own.
  std::string_view name;

  /// Throws kInvalidArgument.
  static QualifiedName Parse(std::string_view text);
};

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

/// The protocol's Reason, in lower case.
std::string_view ReasonOf(ErrorCode code);

}  // namespace gemm
