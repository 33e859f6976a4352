#include "server/frontend/job_summary.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "server/log_limit.h"

namespace gemm {
namespace {

// The id of a blocking job that succeeds is of no use to anyone.
spdlog::level::level_enum LevelFor(const JobOutcome& outcome, bool blocking) {
  if (!outcome.error) return blocking ? spdlog::level::debug : spdlog::level::info;
  const ErrorCode code = outcome.error->code();
  const bool our_fault = code == ErrorCode::kDeviceFailure || code == ErrorCode::kInternal;
  return our_fault ? spdlog::level::err : spdlog::level::info;
}

}  // namespace

JobSummary::JobSummary(std::string job_id, const JobRequest& job, bool is_blocking)
    : id(std::move(job_id)),
      caller(job.owner.caller),
      shape(job.product.d.shape),
      k(job.product.k()),
      type(job.product.compute_type),
      flops((IsComplex(type) ? 8 : 2) * static_cast<double>(shape.elements()) *
            static_cast<double>(k)),
      blocking(is_blocking) {
  if (job.search) {
    operation = "nearest";
    shape = job.search->view(kCorpus).shape;
    type = job.search->compute_type;
    flops =
        2 * static_cast<double>(shape.elements()) * static_cast<double>(job.search->rows(kQueries));
  } else if (job.row_copy) {
    operation = "copy of rows";
    shape = job.row_copy->output.shape;
    type = job.row_copy->output.type;
  }
  if (!job.routine) return;
  const RoutineProblem& problem = job.routine->problem;
  operation = Name(problem.settings.routine);
  shape = problem.inputs.front().working.shape;
  type = problem.type;
  flops = problem.flops;
}

void JobSummary::Log(const JobOutcome& outcome) const {
  static LogLimit limit("jobs");
  const spdlog::level::level_enum level = LevelFor(outcome, blocking);
  if (!limit.Allows(level)) return;
  const Timings& times = outcome.timings;
  spdlog::log(level, "job {} of {} {}: {} {}, {}; queued {}, computing {}{}", id, Quote(caller),
              Name(outcome.state()), ToText(shape), Name(type),
              operation.empty() ? Cat("k = ", k) : Cat(operation), FormatDuration(times.queued),
              FormatDuration(times.computing),
              outcome.error ? Cat("; ", outcome.error->what()) : "");
}

}  // namespace gemm
