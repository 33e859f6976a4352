// What callers know of their jobs: ids, states, results, and who waits for them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "common/os/clock.h"
#include "gemm/job_status.h"
#include "server/jobs/fingerprint.h"
#include "server/jobs/job.h"
#include "server/jobs/saved_jobs.h"
#include "server/store/ids.h"
#include "server/store/matrix_entry.h"

namespace gemm {

Error ResultDeleted(const std::string& id);

/// Stands for the result of a job that has failed.
MatrixPtr FailedResult(const JobStatus& job);

/// Thread-safe. A job that has ended is forgotten, with its result, when it has gone unused for the
/// time to live. It is in use while it is held, and while a session has the result that ends with
/// it. The calls that take an id throw kExpired for one that has been forgotten, kNotFound for
/// another caller's, or kServerRestarted.
class JobTable {
 public:
  /// Of the jobs that have nothing more to give, since their result was deleted or their failure
  /// has been told, only this many are remembered.
  static constexpr size_t kMostSpent = 16384;
  /// Of the other submitted jobs, beyond those in the queue. More are refused, since none may be
  /// dropped.
  static constexpr int64_t kMostUncollected = int64_t{1} << 18;

  struct NewJob {
    std::string caller{};
    JobStatus status{};  ///< Without its id.
    MatrixPtr result{};
    std::stop_source stop{};  ///< Cancels it.
    bool blocking = false;    ///< Its call gets the outcome, so a success is not remembered.
    std::string session{};    ///< That it ends with, if any.
    std::string request_id{};
    Fingerprint fingerprint{};
    std::shared_ptr<JobRow> row{};  ///< If it is durable. The table inserts and deletes it.
    Budget::Share place{};          ///< From TakePlace, unless it is blocking.
    Budget::Share errand{};         ///< Kept until it has succeeded, or its failure has been told.
  };

  /// `result` is null unless the job succeeded and its result was kept when the wait began. It must
  /// not block.
  using Waiter = std::function<void(const JobStatus& status, MatrixPtr result)>;

  JobTable(Ids& ids, Clock& clock, Duration time_to_live, int64_t max_jobs, const CallerLimit& each)
      : ids_(ids),
        clock_(clock),
        time_to_live_(time_to_live),
        places_(kMostUncollected + max_jobs, each) {}

  /// The job that has this request id, if any. Refuses if that is another product, and throws
  /// kCancelled if it was released before it came.
  std::optional<JobStatus> FindRepeat(const std::string& caller, const std::string& request_id,
                                      const Fingerprint& fingerprint);

  /// Room for a submitted job, until it has nothing more to give. Throws kOverloaded.
  Budget::Share TakePlace(const std::string& caller);

  /// Its number, for Start and End, and its status.
  std::pair<int64_t, JobStatus> Add(NewJob job);
  void Start(int64_t number, Duration queued);
  void End(int64_t number, const JobOutcome& outcome);

  JobStatus Get(const std::string& caller, const std::string& id);

  /// The job no longer ends with a session, and is in use for as long as the result is kept, which
  /// must not be longer than this table lasts. It undoes NotePassedOn, with errands from
  /// `new_errand`.
  std::shared_ptr<const void> Hold(const std::string& caller, const std::string& id,
                                   const std::function<Budget::Share()>& new_errand);

  /// Deletes the results of the jobs that end with `session`. Returns the outputs of those that are
  /// unfinished and that no name or id refers to, the latest first.
  std::vector<std::weak_ptr<const Buffer>> EndSession(const std::string& session);

  /// Deletes the result of the job that has this request id, if that still ends with a session.
  /// False if it deleted nothing. A release can overtake its job on another connection, so the
  /// latest kMostSpent of those that found no job are remembered.
  bool Release(const std::string& caller, const std::string& request_id);

  /// Another job has taken this one's result as an operand. If nobody else knows its id, a daemon
  /// that is stopping need not wait for it to be fetched.
  void NotePassedOn(const std::string& id);

  /// Calls `waiter` once: when the job has ended, the timeout has passed, or `stop` is requested.
  void Wait(const std::string& caller, const std::string& id, std::optional<Duration> timeout,
            const std::stop_token& stop, Waiter waiter);

  /// Asks it to stop. It may still end in any state.
  void Cancel(const std::string& caller, const std::string& id);

  /// The first `count` of those that came after the job `after`, which may be empty.
  std::vector<JobStatus> List(const std::string& caller, const std::string& after,
                              size_t count) const;

  /// It may be pending, or have failed. Counts as a use.
  MatrixPtr Result(const std::string& caller, const std::string& id);

  /// Null if the job has ended, or its result was deleted.
  MatrixPtr PendingResult(const std::string& caller, const std::string& id);

  /// False if the caller has no such result. For a durable job, it adds a receipt.
  bool DeleteResult(const std::string& caller, const std::string& id, Receipts& receipts);

  std::optional<std::string> OwnerOf(const std::string& id) const;

  /// What the results of the caller's jobs that have ended hold in memory.
  int64_t ResultBytes(const std::string& caller) const;

 private:
  struct Waiting {
    Waiter waiter;
    MatrixPtr result;  // Deleting it does not disturb a wait that has begun.
    Clock::Alarm timeout;
    std::optional<std::stop_callback<std::function<void()>>> on_stop;
  };
  // Destroyed outside the lock, since that waits for an on_stop that is running.
  using Waitings = std::map<uint64_t, std::unique_ptr<Waiting>>;
  struct Record {
    NewJob job;
    std::weak_ptr<const MatrixEntry> entry;  // The result, whoever keeps it.
    std::weak_ptr<const Buffer> output;
    int64_t holds = 0;
    Time last_used{};
    Clock::Alarm expiry{};
    Waitings waitings{};
  };
  using Records = std::map<int64_t, Record>;
  using RequestIds = std::map<std::pair<std::string, std::string>, int64_t>;
  static constexpr int64_t kReleasedEarly = 0;  // In place of a job's number.

  Records::iterator FindLocked(const std::string& caller, const std::string& id);
  std::optional<int64_t> NumberLocked(const std::string& id) const;
  void Wake(int64_t number, uint64_t waiting);
  void ExpireIfDue(int64_t number);
  void CountResultLocked(const std::string& caller, const MatrixEntry& result, int sign);
  void DropResultLocked(Record& record);
  bool DeleteResultLocked(int64_t number, Receipts* receipts = nullptr);
  void SetErrandsLocked(int64_t number, const std::function<Budget::Share()>& new_errand);
  void UntieLocked(int64_t number);
  void MarkSpentLocked(int64_t number);
  void EraseLocked(Records::iterator record);

  Ids& ids_;
  Clock& clock_;
  const Duration time_to_live_;
  Budget places_;
  std::atomic<uint64_t> last_waiting_ = 0;
  mutable std::mutex mutex_;  // Guards all that follows.
  Records records_;
  std::set<std::pair<std::string, int64_t>> by_caller_;
  std::map<std::string, std::set<int64_t>> by_session_;
  RequestIds by_request_id_;
  std::deque<RequestIds::iterator> released_early_;
  std::map<int64_t, uint64_t> spent_;  // A job's number to its place below.
  std::map<uint64_t, int64_t> spent_in_order_;
  uint64_t last_spent_ = 0;
  std::map<std::string, int64_t> result_bytes_;  // Of each caller that has any.
};

}  // namespace gemm
