// From a job's message to what it means: its operands looked up, and its operation checked.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/wire/messages.h"
#include "server/frontend/holdings.h"
#include "server/frontend/loan.h"
#include "server/jobs/job.h"

namespace gemm {

struct IncomingJob {
  Owner owner{};
  /// Tells apart the shares of a caller's jobs that have no session.
  std::string connection{};
  wire::JobMessage job{};
  std::shared_ptr<const void> storage{};  ///< Owns the inline data, until that has been copied.
  wire::Submission submission{};
  std::shared_ptr<Loan> loan{};  ///< Null unless the call may lend matrices.
};

struct Resolution {
  struct Result {
    wire::OutputMessage output;
    ViewSpec view{};
    MatrixPtr matrix{};       ///< Null while a new one has yet to be reserved.
    std::string shared_by{};  ///< For that one.
    FilePtr file{};           ///< That it moves to, once it is the job's.
    std::string replaces{};   ///< As in Names::Version.
  };

  JobRequest job{};  ///< It lacks its outputs, and the inputs that came inline.
  std::shared_ptr<RoutineJob> routine{};  ///< The job's, whose workspace has yet to be sized.
  std::vector<size_t> inline_inputs{};    ///< Those that are read.
  std::vector<Result> results{};
  std::vector<MatrixPtr> stored{};  ///< All that the message names.
  bool lends = false;
};

/// The rules that need no lookup. These two change nothing.
void CheckCall(const IncomingJob& call, bool blocking);
Resolution Resolve(const IncomingJob& call, Holdings& holdings);

}  // namespace gemm
