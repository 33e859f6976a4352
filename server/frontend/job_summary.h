#pragma once

#include <string>

#include "server/jobs/job.h"

namespace gemm {

/// What the log and the metrics tell of a job.
struct JobSummary {
  JobSummary(std::string job_id, const JobRequest& job, bool is_blocking);

  void Log(const JobOutcome& outcome) const;

  std::string id;
  std::string caller;
  std::string_view operation;  ///< Empty for a product.
  Shape shape;  ///< Of the result, of a routine's first input, or of a search's corpus.
  int64_t k = 0;
  ElementType type;
  double flops;
  bool blocking;
};

}  // namespace gemm
