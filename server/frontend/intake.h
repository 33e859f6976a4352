// From a job's message to a queued job.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "common/os/combiner.h"
#include "common/os/task_queue.h"
#include "server/frontend/metrics.h"
#include "server/frontend/resolution.h"
#include "server/jobs/scheduler.h"

namespace gemm {

/// Thread-safe, and no call blocks, but Accept hashes the operands of a job that has a request id.
class Intake {
 public:
  /// What a call that waits for its job adds.
  struct Blocking {
    std::stop_token cancel;
    /// Called on a worker.
    std::function<void(JobOutcome outcome, std::vector<Resolution::Result> results)> done;
  };

  /// `most_arriving` bounds the inline data that waits while the pool grows.
  Intake(Devices devices, Holdings& holdings, Scheduler& scheduler, Metrics& metrics,
         TaskQueue& workers, int64_t most_arriving)
      : devices_(devices),
        holdings_(holdings),
        scheduler_(scheduler),
        metrics_(metrics),
        workers_(workers),
        arriving_(most_arriving) {}

  /// Queues the job, or throws and changes nothing. From its return on, the result is an operand.
  /// For a durable job, it adds the receipt for its being on record.
  JobStatus Accept(IncomingJob call, std::optional<Blocking> blocking,
                   Receipts* receipts = nullptr);

  /// Ends the jobs that end with `session`, which the catalog must have ended.
  void EndJobsOf(const std::string& session);

  /// JobTable::Release, for the job that has or will have this retry id.
  bool Release(const std::string& caller, const std::string& retry_id);

  /// Runs a task that allocates `buffers`, where no smaller allocation has to wait for it.
  void PostAllocation(std::span<const BufferPtr> buffers, std::function<void()> task);

 private:
  struct Admitted;
  struct Preparation;

  JobStatus Admit(const IncomingJob& call, const Fingerprint& fingerprint,
                  std::optional<Blocking> blocking, Preparation& preparation);
  void Reserve(const IncomingJob& call, bool blocking, Admitted& admitted,
               Preparation& preparation);
  std::vector<BufferSpec> ReserveFiles(const IncomingJob& call, bool blocking, Admitted& admitted);
  JobStatus Queue(const IncomingJob& call, Admitted admitted, Fingerprint fingerprint,
                  std::optional<Blocking> blocking, Preparation& preparation);
  void BindNames(const std::string& job_id, const std::shared_ptr<JobRow>& row, Admitted& admitted);
  JobDone WithAnswer(JobDone end, Blocking blocking, std::stop_source stop, Admitted& admitted);

  const Devices devices_;
  Holdings& holdings_;
  Scheduler& scheduler_;
  Metrics& metrics_;
  TaskQueue& workers_;
  Budget arriving_;
  // Takes a job from resolving to queueing, so that jobs depend only on earlier ones, names and
  // request ids follow the same order, and none slips in behind its release or the end of its
  // session.
  Combiner in_order_;
  TaskQueue small_allocations_{2};
  TaskQueue large_allocations_{4};  // Growing a pinned pool can take seconds.
};

}  // namespace gemm
