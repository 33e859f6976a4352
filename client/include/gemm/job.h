#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "gemm/job_status.h"
#include "gemm/matrix.h"
#include "gemm/server_info.h"
#include "gemm/stored_matrix.h"
#include "gemm/view.h"

namespace gemm {

class RemoteJob;

/// A submitted product. Copies share it; it may outlive its Client, and is thread-safe.
///
/// The job never expires while there is a copy. The last copy frees its result, and the job is
/// cancelled when its client has gone, unless a name or another job needs that result. But a job
/// outlasts its client if it is meant to be found again: id() was called, it has a request id, or
/// any client has found it with Client::FindJob. It then stays until it is deleted or expires.
class Job {
 public:
  // Declared so that a move copies, and leaves the source usable.
  Job(const Job&) = default;
  Job& operator=(const Job&) = default;
  ~Job() = default;

  /// For Client::FindJob, in this process or another. The first call tells the daemon to keep the
  /// job, and throws if it cannot be reached. An id that is read from a JobStatus keeps nothing.
  const std::string& id() const;

  /// The result as an operand or for Client::Get. The job need not have ended. It counts as a
  /// copy of the job, and goes with DeleteResult.
  StoredMatrix result() const;

  JobStatus Status() const;

  /// Of the daemon that has the job.
  ServerInfo Server() const;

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
