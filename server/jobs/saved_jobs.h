// Durable jobs, as the data folder has them.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gemm/job_status.h"
#include "server/jobs/fingerprint.h"
#include "server/jobs/job.h"
#include "server/store/disk_store.h"

namespace gemm {

/// Keeps the row of a job of this run in step with the JobTable. Thread-safe, and never blocks.
class JobRow {
 public:
  /// `request_id` is the user's, or empty.
  JobRow(DiskStore& disk, std::string request_id)
      : disk_(disk), request_id_(std::move(request_id)) {}

  /// Comes first.
  void Insert(const std::string& caller, const JobStatus& status, const Fingerprint& fingerprint,
              Duration time_to_live);
  const Receipt& inserted() const { return inserted_; }

  /// For the transaction that saves its result, which is in `file` unless nobody wants it.
  void WriteSuccess(Database& index, const std::string& file, const Timings& timings) const;
  void RecordFailure(const JobOutcome& outcome);

  Receipt DeleteResult();
  void Delete();

 private:
  DiskStore& disk_;
  const std::string request_id_;
  std::string id_;
  Receipt inserted_;
  std::atomic<bool> result_deleted_ = false;
};

using WallClock = std::function<std::chrono::system_clock::time_point()>;

/// The durable jobs that other runs have ended, or that ended with their daemon. Once that has
/// gone, each is forgotten when it has gone unused for the time to live that it was accepted with.
/// Thread-safe. The calls that take an id give nothing unless it is such a job, and the caller's.
class SavedJobs {
 public:
  /// Waits until the jobs of daemons that have gone can be found.
  SavedJobs(DiskStore& disk, const Ids& ids, WallClock now);

  std::optional<JobStatus> Get(const std::string& caller, const std::string& id);
  std::optional<std::string> OwnerOf(const std::string& id);

  /// As JobTable's. A job that has not succeeded is not repeated, but submitted anew.
  std::optional<JobStatus> FindRepeat(const std::string& caller, const std::string& request_id,
                                      const Fingerprint& fingerprint);

  /// As JobTable's, for a job that Get has found.
  MatrixPtr Result(const JobStatus& job);
  std::shared_ptr<const void> Hold(const std::string& id);

  /// Adds the receipt. False if there was no result.
  bool DeleteResult(const std::string& caller, const std::string& id, Receipts& receipts);

  /// The first `count` of those that came after the job `after`, which may be empty.
  std::vector<JobStatus> List(const std::string& caller, const std::string& after, size_t count);

  /// Takes over the jobs of daemons that have gone, and forgets those that have expired. Call it
  /// every kBetweenTidyings. Null if there is nothing to do.
  Receipt Tidy();
  static constexpr std::chrono::seconds kBetweenTidyings{2};

 private:
  template <class... Values>
  std::vector<JobStatus> Select(std::string_view rest, const Values&... values);
  void NoteUse(const std::string& id);
  int64_t Now() const;

  DiskStore& disk_;
  const Ids& ids_;
  const WallClock now_;
  std::mutex mutex_;  // Guards held_.
  std::multiset<std::string> held_;
};

}  // namespace gemm
