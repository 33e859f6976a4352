#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "gemm/job_status.h"
#include "gemm/matrix.h"
#include "gemm/stored_matrix.h"
#include "gemm/view.h"

namespace gemm {

class RemoteJob;

/// A submitted product. Copies share it; it may outlive its Client, and is thread-safe.
///
/// Dropping it never cancels the job. The last copy frees a result that has been fetched, used as
/// an operand or named, unless the job is meant to be found again: id() was called, or it has a
/// request id, or the handle is from Client::FindJob. Any other result stays until it expires.
class Job {
 public:
  // Declared so that a move copies, and leaves the source usable.
  Job(const Job&) = default;
  Job& operator=(const Job&) = default;
  ~Job() = default;

  /// For Client::FindJob, in this process or another. The result then outlives the handle, which
  /// it does not for an id that was read from a JobStatus.
  const std::string& id() const;

  /// The result as an operand or for Client::Get. The job need not have ended. Like the
  /// job, it expires when it goes unused, and goes with DeleteResult.
  StoredMatrix result() const;

  JobStatus Status() const;

  /// Waits for the result and fetches it. Throws the job's Error if it failed or was cancelled.
  Matrix Wait() const;

  /// Waits until the job has ended or `timeout` has passed, and fetches nothing. Throws if the
  /// daemon cannot be reached by then.
  JobStatus WaitFor(std::chrono::nanoseconds timeout) const;

  /// Calls `done` once, on a thread of the client's, when the job has ended; or, with kFailed and
  /// the cause, when it can no longer be followed. Callbacks run one at a time. They may call the
  /// client, and must not throw. The client stays connected until they have run.
  void OnDone(std::function<void(const JobStatus&)> done) const;

  /// Returns the final state, which stays as it is if the job had ended.
  JobStatus Cancel() const;

  /// Frees the result without waiting for it to expire, and cancels nothing. False if it was gone.
  bool DeleteResult() const;

 private:
  friend struct StoredAccess;
  explicit Job(std::shared_ptr<RemoteJob> remote) : remote_(std::move(remote)) {}

  std::shared_ptr<RemoteJob> remote_;
};

}  // namespace gemm
