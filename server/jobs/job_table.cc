#include "server/jobs/job_table.h"

#include <chrono>
#include <ranges>

#include "common/base/text.h"
#include "common/matrix/view_check.h"

namespace gemm {

Error ResultDeleted(const std::string& id) {
  return {ErrorCode::kNotFound,
          Cat("the result of job ", id, " was deleted, or went with the client that submitted it")};
}

MatrixPtr FailedResult(const JobStatus& job) {
  return std::make_shared<MatrixEntry>(
      job.result, job.array_shape,
      std::make_shared<Buffer>(PackedBytes("the result", job.result), job.error.value()));
}

std::optional<JobStatus> JobTable::FindRepeat(const std::string& caller,
                                              const std::string& request_id,
                                              const Fingerprint& fingerprint) {
  if (request_id.empty()) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const auto found = by_request_id_.find({caller, request_id});
  if (found == by_request_id_.end()) return std::nullopt;
  if (found->second == kReleasedEarly) Fail(ErrorCode::kCancelled, "the submission was released");
  Record& record = records_.at(found->second);
  record.job.fingerprint.CheckRepeat(fingerprint, request_id, record.job.status.id);
  record.last_used = clock_.Now();
  return record.job.status;
}

Budget::Share JobTable::TakePlace(const std::string& caller) {
  if (std::optional<Budget::Share> place = places_.TryTake(caller, 1)) return std::move(*place);
  RefuseCount(places_, caller, "submitted jobs", "delete their results, or shorten --result-ttl");
}

std::pair<int64_t, JobStatus> JobTable::Add(NewJob job) {
  const std::lock_guard lock(mutex_);
  const int64_t number = ids_.NewNumber();
  job.status.id = ids_.Format(Ids::kJob, number);
  job.status.submitted = std::chrono::system_clock::now();
  if (job.row) job.row->Insert(job.caller, job.status, job.fingerprint, time_to_live_);
  by_caller_.emplace(job.caller, number);
  if (!job.request_id.empty()) by_request_id_[{job.caller, job.request_id}] = number;
  if (!job.session.empty()) by_session_[job.session].insert(number);
  Record record{.job = std::move(job), .entry = {}, .output = {}};
  record.entry = record.job.result;
  record.output = record.job.result->AsInput();
  return {number, records_.emplace(number, std::move(record)).first->second.job.status};
}

void JobTable::Start(int64_t number, Duration queued) {
  const std::lock_guard lock(mutex_);
  JobStatus& status = records_.at(number).job.status;
  status.state = JobState::kRunning;
  status.timings.queued = queued;
}

void JobTable::End(int64_t number, const JobOutcome& outcome) {
  std::unique_lock lock(mutex_);
  const auto found = records_.find(number);
  Record& record = found->second;
  NewJob& job = record.job;
  job.status.error = outcome.error;
  job.status.timings = outcome.timings;
  job.status.state = outcome.state();
  const bool wanted = job.result != nullptr || job.session.empty();
  if (outcome.error) {
    if (job.result) job.result->buffer().delivery().Finish();
    job.result.reset();
    if (job.row) job.row->RecordFailure(outcome);
  } else {
    job.errand = {};
  }
  job.stop = std::stop_source(std::nostopstate);
  job.status.has_result = job.result != nullptr;
  if (job.result) CountResultLocked(job.caller, *job.result, 1);
  const Waitings waitings = std::exchange(record.waitings, {});
  const JobStatus status = job.status;

  if (job.blocking && !outcome.error) {
    EraseLocked(found);
  } else {
    record.last_used = clock_.Now();
    record.expiry = clock_.After(time_to_live_, [this, number] { ExpireIfDue(number); });
    const bool told = job.blocking || !waitings.empty();
    if (outcome.error ? told || !wanted : !job.result) MarkSpentLocked(number);
  }
  lock.unlock();
  for (const auto& [key, waiting] : waitings) {
    if (outcome.error) waiting->result.reset();
    waiting->waiter(status, std::move(waiting->result));
  }
}

JobTable::Records::iterator JobTable::FindLocked(const std::string& caller, const std::string& id) {
  const auto found = records_.find(ids_.NumberOf(Ids::kJob, id));
  if (found == records_.end()) {
    Fail(ErrorCode::kExpired, "job ", Quote(id),
         " has expired: it was collected, or went unused for the daemon's --result-ttl of ",
         FormatDuration(time_to_live_));
  }
  if (found->second.job.caller != caller) Fail(ErrorCode::kNotFound, "there is no job ", Quote(id));
  return found;
}

JobStatus JobTable::Get(const std::string& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  return FindLocked(caller, id)->second.job.status;
}

std::shared_ptr<const void> JobTable::Hold(const std::string& caller, const std::string& id,
                                           const std::function<Budget::Share()>& new_errand) {
  std::unique_lock lock(mutex_);
  const auto found = FindLocked(caller, id);
  const int64_t number = found->first;
  ++found->second.holds;
  UntieLocked(number);
  SetErrandsLocked(number, new_errand);
  lock.unlock();
  return {this, [this, number](const void*) {
            const std::lock_guard later(mutex_);
            const auto held = records_.find(number);
            if (held == records_.end()) return;
            --held->second.holds;
            held->second.last_used = clock_.Now();
          }};
}

std::vector<std::weak_ptr<const Buffer>> JobTable::EndSession(const std::string& session) {
  const std::lock_guard lock(mutex_);
  std::vector<std::weak_ptr<const Buffer>> unwanted;
  const auto tied = by_session_.extract(session);
  if (!tied) return unwanted;
  for (const int64_t number : std::views::reverse(tied.mapped())) {
    const auto found = records_.find(number);
    if (found == records_.end()) continue;  // It made way for one that was spent just now.
    Record& record = found->second;
    NewJob& job = record.job;
    // A client that never heard of it starts anew, unless its name has taken effect.
    if (job.status.name.empty())
      by_request_id_.erase({job.caller, std::exchange(job.request_id, {})});
    DeleteResultLocked(number);
    if (!job.status.ended() && record.entry.expired()) unwanted.push_back(record.output);
  }
  return unwanted;
}

bool JobTable::Release(const std::string& caller, const std::string& request_id) {
  const std::lock_guard lock(mutex_);
  const auto [found, is_new] = by_request_id_.try_emplace({caller, request_id}, kReleasedEarly);
  const int64_t number = found->second;
  if (is_new) released_early_.push_back(found);
  if (released_early_.size() > kMostSpent) {
    by_request_id_.erase(released_early_.front());
    released_early_.pop_front();
  }
  return number != kReleasedEarly && !records_.at(number).job.session.empty() &&
         DeleteResultLocked(number);
}

void JobTable::NotePassedOn(const std::string& id) {
  if (!Ids::Is(Ids::kJob, id)) return;
  const std::lock_guard lock(mutex_);
  const std::optional<int64_t> number = NumberLocked(id);
  if (!number || records_.at(*number).job.session.empty()) return;
  SetErrandsLocked(*number, [] { return Budget::Share(); });
}

// For what the job has yet to give: its outcome, and its result.
void JobTable::SetErrandsLocked(int64_t number, const std::function<Budget::Share()>& new_errand) {
  NewJob& job = records_.at(number).job;
  if (job.status.state != JobState::kSucceeded && !spent_.contains(number))
    job.errand = new_errand();
  if (job.result) job.result->buffer().delivery().SetErrand(new_errand());
}

void JobTable::Wait(const std::string& caller, const std::string& id,
                    std::optional<Duration> timeout, const std::stop_token& stop, Waiter waiter) {
  const int64_t number = ids_.NumberOf(Ids::kJob, id);
  auto waiting = std::make_unique<Waiting>();
  const uint64_t key = ++last_waiting_;
  const auto wake = [this, number, key] { Wake(number, key); };
  waiting->waiter = std::move(waiter);
  waiting->on_stop.emplace(stop, wake);

  std::unique_lock lock(mutex_);
  Record& record = FindLocked(caller, id)->second;
  const JobStatus status = record.job.status;
  if (!status.ended() && !stop.stop_requested() && timeout != Duration::zero()) {
    if (timeout) waiting->timeout = clock_.After(*timeout, wake);
    waiting->result = record.job.result;
    record.waitings.emplace(key, std::move(waiting));
    return;
  }
  record.last_used = clock_.Now();
  MatrixPtr result = status.ended() ? record.job.result : nullptr;
  if (status.error) MarkSpentLocked(number);
  lock.unlock();
  waiting->waiter(status, std::move(result));
}

void JobTable::Wake(int64_t number, uint64_t waiting) {
  std::unique_lock lock(mutex_);
  const auto found = records_.find(number);
  if (found == records_.end()) return;
  const auto woken = found->second.waitings.extract(waiting);
  const JobStatus status = found->second.job.status;
  lock.unlock();
  if (woken) woken.mapped()->waiter(status, nullptr);
}

void JobTable::Cancel(const std::string& caller, const std::string& id) {
  std::unique_lock lock(mutex_);
  // NOLINTNEXTLINE(misc-const-correctness): only old libstdc++ allows const.
  std::stop_source stop = FindLocked(caller, id)->second.job.stop;
  lock.unlock();
  stop.request_stop();
}

std::vector<JobStatus> JobTable::List(const std::string& caller, const std::string& after,
                                      size_t count) const {
  const int64_t number = after.empty() ? 0 : ids_.NumberOf(Ids::kJob, after);
  const std::lock_guard lock(mutex_);
  std::vector<JobStatus> listed;
  for (auto next = by_caller_.upper_bound({caller, number});
       next != by_caller_.end() && next->first == caller && listed.size() < count; ++next) {
    listed.push_back(records_.at(next->second).job.status);
  }
  return listed;
}

MatrixPtr JobTable::Result(const std::string& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  Record& record = FindLocked(caller, id)->second;
  const JobStatus& status = record.job.status;
  record.last_used = clock_.Now();
  if (status.error) return FailedResult(status);
  if (!record.job.result) throw ResultDeleted(id);
  return record.job.result;
}

MatrixPtr JobTable::PendingResult(const std::string& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const NewJob& job = FindLocked(caller, id)->second.job;
  return job.status.ended() ? nullptr : job.result;
}

// Nothing unless the table has that job.
std::optional<int64_t> JobTable::NumberLocked(const std::string& id) const {
  if (!Ids::Is(Ids::kJob, id) || !id.starts_with(ids_.boot_id())) return std::nullopt;
  const int64_t number = ParseInteger(id.substr(id.rfind(Ids::kJob.letter) + 1));
  return records_.contains(number) ? std::optional(number) : std::nullopt;
}

std::optional<std::string> JobTable::OwnerOf(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const std::optional<int64_t> number = NumberLocked(id);
  return number ? std::optional(records_.at(*number).job.caller) : std::nullopt;
}

bool JobTable::DeleteResult(const std::string& caller, const std::string& id, Receipts& receipts) {
  const std::lock_guard lock(mutex_);
  const std::optional<int64_t> number = NumberLocked(id);
  return number && records_.at(*number).job.caller == caller &&
         DeleteResultLocked(*number, &receipts);
}

bool JobTable::DeleteResultLocked(int64_t number, Receipts* receipts) {
  Record& record = records_.at(number);
  const bool existed = record.job.result != nullptr;
  if (existed) record.job.result->buffer().delivery().Finish();  // A name may still keep it.
  if (record.job.row) {
    const Receipt deleted = record.job.row->DeleteResult();
    if (receipts != nullptr) receipts->push_back(deleted);
  }
  DropResultLocked(record);
  if (record.job.status.ended()) MarkSpentLocked(number);
  return existed;
}

int64_t JobTable::ResultBytes(const std::string& caller) const {
  const std::lock_guard lock(mutex_);
  const auto found = result_bytes_.find(caller);
  return found != result_bytes_.end() ? found->second : 0;
}

void JobTable::CountResultLocked(const std::string& caller, const MatrixEntry& result, int sign) {
  if (result.buffer().file() != nullptr) return;
  const int64_t total = result_bytes_[caller] += sign * result.size();
  if (total == 0) result_bytes_.erase(caller);
}

void JobTable::ExpireIfDue(int64_t number) {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(number);
  if (found == records_.end()) return;
  Record& record = found->second;
  const NewJob& job = record.job;
  const bool awaited = by_session_.contains(job.session) && (job.result || job.status.error);
  if (record.holds > 0 || awaited || (job.result && job.result->in_use())) {
    record.last_used = clock_.Now();
  }
  const Duration left = time_to_live_ - (clock_.Now() - record.last_used);
  if (left > Duration::zero()) {
    record.expiry = clock_.After(left, [this, number] { ExpireIfDue(number); });
  } else {
    if (record.job.result) record.job.result->buffer().delivery().Finish();
    EraseLocked(found);
  }
}

void JobTable::DropResultLocked(Record& record) {
  const MatrixPtr result = std::move(record.job.result);
  record.job.status.has_result = false;
  if (result && record.job.status.ended()) CountResultLocked(record.job.caller, *result, -1);
}

void JobTable::UntieLocked(int64_t number) {
  const auto tied = by_session_.find(std::exchange(records_.at(number).job.session, {}));
  if (tied == by_session_.end()) return;
  tied->second.erase(number);
  if (tied->second.empty()) by_session_.erase(tied);
}

void JobTable::MarkSpentLocked(int64_t number) {
  if (!spent_.emplace(number, ++last_spent_).second) return;
  NewJob& job = records_.at(number).job;
  job.place = {};
  job.errand = {};
  spent_in_order_.emplace(last_spent_, number);
  if (spent_.size() > kMostSpent) EraseLocked(records_.find(spent_in_order_.begin()->second));
}

void JobTable::EraseLocked(Records::iterator record) {
  const NewJob& job = record->second.job;
  if (job.row) job.row->Delete();
  DropResultLocked(record->second);
  UntieLocked(record->first);
  by_caller_.erase({job.caller, record->first});
  if (!job.request_id.empty()) by_request_id_.erase({job.caller, job.request_id});
  if (const auto spent = spent_.extract(record->first)) spent_in_order_.erase(spent.mapped());
  records_.erase(record);
}

}  // namespace gemm
