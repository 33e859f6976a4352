#include "server/jobs/saved_jobs.h"

#include <algorithm>
#include <future>
#include <utility>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "server/jobs/job_table.h"

namespace gemm {
namespace {

// Of an ended job that is not this run's, where ?1 is this run's boot id and ?2 is the time.
constexpr const char* kIsSaved =
    "daemon IS NOT ?1 AND state != 'queued' AND coalesce(expires_ns > ?2, TRUE)";

template <class Enum>
Enum Named(std::span<const std::string_view> names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) Fail(ErrorCode::kSystem, "the data folder's index.db is damaged");
  return static_cast<Enum>(found - names.begin());
}

ErrorCode CodeOfReason(std::string_view reason) {
  for (int code = 0; code <= static_cast<int>(ErrorCode::kPermissionDenied); ++code) {
    if (ReasonOf(static_cast<ErrorCode>(code)) == reason) return static_cast<ErrorCode>(code);
  }
  return ErrorCode::kInternal;
}

constexpr const char* kStatusColumns =
    "id, state, priority, name, submitted_ns, reason, message, queued_ns, uploading_ns, "
    "computing_ns, downloading_ns, matrix IS NOT NULL, ";

JobStatus StatusOf(const Database::Rows& row) {
  const auto time = [&](int column) { return Duration(row.Integer(column)); };
  const ShapeColumns shape = ShapeColumns::Of(row, 12);
  JobStatus status{.id = row.Text(0),
                   .state = Named<JobState>(kJobStateNames, row.Text(1)),
                   .priority = Named<Priority>(kPriorityNames, row.Text(2)),
                   .result = shape.view,
                   .array_shape = shape.array_shape,
                   .name = row.Text(3),
                   .timings = {time(7), time(8), time(9), time(10)},
                   .submitted = std::chrono::system_clock::time_point(time(4)),
                   .has_result = row.Integer(11) != 0};
  if (!row.IsNull(5)) status.error = Error(CodeOfReason(row.Text(5)), row.Text(6));
  return status;
}

void WriteEnd(Database& index, const std::string& id, const JobOutcome& outcome,
              const std::string& file) {
  const std::optional<Error>& error = outcome.error;
  const Timings& times = outcome.timings;
  index.Run(
      "UPDATE jobs SET state = ?, reason = nullif(?, ''), message = nullif(?, ''), queued_ns = ?, "
      "uploading_ns = ?, computing_ns = ?, downloading_ns = ?, matrix = nullif(?, '') WHERE id = ?",
      Name(outcome.state()), error ? ReasonOf(error->code()) : "", error ? error->what() : "",
      times.queued.count(), times.uploading.count(), times.computing.count(),
      times.downloading.count(), file, id);
}

Receipt DeleteResultOf(DiskStore& disk, const std::string& id) {
  return disk.Commit({.apply = [id](Database& index) {
    index.Run("UPDATE jobs SET matrix = NULL WHERE id = ? AND matrix IS NOT NULL", id);
  }});
}

// The boot ids that have jobs, by one step in the index for each.
std::vector<std::string> DaemonsIn(Database& index) {
  std::vector<std::string> daemons;
  while (true) {
    Database::Rows next = index.Query("SELECT daemon FROM jobs WHERE daemon > ? ORDER BY 1 LIMIT 1",
                                      daemons.empty() ? "" : daemons.back());
    if (!next.Next()) return daemons;
    daemons.push_back(next.Text(0));
  }
}

}  // namespace

void JobRow::Insert(const std::string& caller, const JobStatus& status,
                    const Fingerprint& fingerprint, Duration time_to_live) {
  id_ = status.id;
  inserted_ = disk_.Commit({.apply = [caller, status, fingerprint, time_to_live,
                                      request_id = request_id_](Database& index) {
    const ShapeColumns shape{status.result, status.array_shape};
    const ViewSpec& view = shape.view;
    index.Run(Cat("INSERT INTO jobs (id, owner, daemon, state, priority, name, submitted_ns, ",
                  kShapeColumns,
                  ", request_id, fingerprint, ttl_ns) "
                  "VALUES (?, ?, ?, 'queued', ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?, ?)"),
              status.id, caller, Ids::BootIdOf(status.id), Name(status.priority), status.name,
              Duration(status.submitted.time_since_epoch()).count(), Name(view.type),
              shape.layout(), view.batch, view.rows, view.cols, shape.axes(), request_id,
              fingerprint.ToString(), Bounded(time_to_live).count());
  }});
}

void JobRow::WriteSuccess(Database& index, const std::string& file, const Timings& timings) const {
  WriteEnd(index, id_, {std::nullopt, timings}, result_deleted_ ? "" : file);
}

// The next run gives the restart as the cause, for one that ends because the daemon does.
void JobRow::RecordFailure(const JobOutcome& outcome) {
  if (outcome.error->code() == ErrorCode::kUnavailable) return;
  disk_.Commit(
      {.apply = [id = id_, outcome](Database& index) { WriteEnd(index, id, outcome, ""); }});
}

Receipt JobRow::DeleteResult() {
  result_deleted_ = true;
  return DeleteResultOf(disk_, id_);
}

void JobRow::Delete() {
  disk_.Commit(
      {.apply = [id = id_](Database& index) { index.Run("DELETE FROM jobs WHERE id = ?", id); }});
}

SavedJobs::SavedJobs(DiskStore& disk, const Ids& ids, WallClock now)
    : disk_(disk), ids_(ids), now_(std::move(now)) {
  const Receipt tidied = Tidy();
  if (!tidied) return;
  const auto settled = std::make_shared<std::promise<void>>();
  tidied->WhenSettled([settled] { settled->set_value(); });
  settled->get_future().wait();
}

int64_t SavedJobs::Now() const { return Duration(now_().time_since_epoch()).count(); }

template <class... Values>
std::vector<JobStatus> SavedJobs::Select(std::string_view rest, const Values&... values) {
  if (!disk_.usable()) return {};
  return disk_.Read([&](Database& index) {
    Database::Rows rows = index.Query(
        Cat("SELECT ", kStatusColumns, kShapeColumns, " FROM jobs WHERE ", kIsSaved, " AND ", rest),
        ids_.boot_id(), Now(), values...);
    std::vector<JobStatus> jobs;
    while (rows.Next()) jobs.push_back(StatusOf(rows));
    return jobs;
  });
}

std::optional<JobStatus> SavedJobs::Get(const std::string& caller, const std::string& id) {
  if (!ids_.IsForeign(Ids::kJob, id)) return std::nullopt;
  const std::vector<JobStatus> found = Select("owner = ?3 AND id = ?4", caller, id);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::optional<std::string> SavedJobs::OwnerOf(const std::string& id) {
  if (!disk_.usable() || !ids_.IsForeign(Ids::kJob, id)) return std::nullopt;
  return disk_.Read([&](Database& index) {
    Database::Rows rows = index.Query("SELECT owner FROM jobs WHERE id = ?", id);
    return rows.Next() ? std::optional(rows.Text(0)) : std::nullopt;
  });
}

std::optional<JobStatus> SavedJobs::FindRepeat(const std::string& caller,
                                               const std::string& request_id,
                                               const Fingerprint& fingerprint) {
  if (request_id.empty()) return std::nullopt;
  const std::vector<JobStatus> found =
      Select("owner = ?3 AND request_id = ?4 AND state = 'succeeded' ORDER BY number DESC", caller,
             request_id);
  if (found.empty()) return std::nullopt;
  const std::string& id = found.front().id;
  const std::string first = disk_.Read([&](Database& index) {
    Database::Rows rows = index.Query("SELECT fingerprint FROM jobs WHERE id = ?", id);
    return rows.Next() ? rows.Text(0) : "";
  });
  Fingerprint::Parse(first).CheckRepeat(fingerprint, request_id, id);
  NoteUse(id);
  return found.front();
}

MatrixPtr SavedJobs::Result(const JobStatus& job) {
  NoteUse(job.id);
  if (job.error) return FailedResult(job);
  MatrixPtr result = About(Cat("job ", Quote(job.id)), [&] {
    return disk_.Load("WHERE id = (SELECT matrix FROM jobs WHERE id = ?)", job.id);
  });
  if (!result) throw ResultDeleted(job.id);
  return result;
}

// It lasts a little longer than it must, so that one which is held is renewed in time, and so that
// a run of uses is one write.
void SavedJobs::NoteUse(const std::string& id) {
  const int64_t slack = Duration(kBetweenTidyings).count();
  const int64_t least = Now() + (2 * slack);
  const auto is_due = [&](Database& index) {
    return index.Integer("SELECT expires_ns < ttl_ns + ? FROM jobs WHERE id = ?", least, id) != 0;
  };
  if (!disk_.Read(is_due)) return;
  disk_.Commit({.apply = [id, least, until = least + slack](Database& index) {
    index.Run("UPDATE jobs SET expires_ns = ttl_ns + ? WHERE id = ? AND expires_ns < ttl_ns + ?",
              until, id, least);
  }});
}

std::shared_ptr<const void> SavedJobs::Hold(const std::string& id) {
  NoteUse(id);
  const std::lock_guard lock(mutex_);
  return {this, [this, held = held_.insert(id)](const void*) {
            const std::lock_guard later(mutex_);
            held_.erase(held);
          }};
}

bool SavedJobs::DeleteResult(const std::string& caller, const std::string& id, Receipts& receipts) {
  const std::optional<JobStatus> job = Get(caller, id);
  if (!job || !job->has_result) return false;
  receipts.push_back(DeleteResultOf(disk_, id));
  return true;
}

std::vector<JobStatus> SavedJobs::List(const std::string& caller, const std::string& after,
                                       size_t count) {
  return Select(
      "owner = ?3 AND number > coalesce((SELECT number FROM jobs WHERE id = ?4), 0) "
      "ORDER BY number LIMIT ?5",
      caller, after, static_cast<int64_t>(count));
}

// A daemon knows when its own jobs were last used, and writes none of that down. So their time to
// live begins anew when it has gone.
Receipt SavedJobs::Tidy() {
  if (!disk_.usable()) return nullptr;
  std::unique_lock lock(mutex_);
  const std::set<std::string> held(held_.begin(), held_.end());
  lock.unlock();
  const int64_t now = Now();
  std::vector<std::string> gone;
  bool has_expired = false;
  FailureOf([&] {  // A call that meets the failure reports it.
    for (const std::string& id : held) NoteUse(id);
    std::vector<std::string> daemons = disk_.Read(DaemonsIn);
    std::erase_if(daemons, [this](const std::string& daemon) { return disk_.IsRunning(daemon); });
    gone = std::move(daemons);
    has_expired = disk_.Read([&](Database& index) {
      return index.Integer("SELECT 1 FROM jobs WHERE daemon IS NULL AND expires_ns <= ?", now) != 0;
    });
  });
  if (gone.empty() && !has_expired) return nullptr;
  return disk_.Commit({.apply = [gone, now](Database& index) {
    for (const std::string& daemon : gone) {
      index.Run(
          "UPDATE jobs SET state = 'failed', reason = ?, message = ? "
          "WHERE daemon = ? AND state = 'queued'",
          ReasonOf(ErrorCode::kServerRestarted), "the server restarted before the job had finished",
          daemon);
      index.Run("UPDATE jobs SET daemon = NULL, expires_ns = ttl_ns + ? WHERE daemon = ?", now,
                daemon);
    }
    index.Run("DELETE FROM jobs WHERE daemon IS NULL AND expires_ns <= ?", now);
  }});
}

}  // namespace gemm
