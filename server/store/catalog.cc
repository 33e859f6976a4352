#include "server/store/catalog.h"

#include <algorithm>
#include <utility>

#include "common/base/text.h"

namespace gemm {

std::string Catalog::Attach(const Owner& owner, Duration linger) {
  const std::lock_guard lock(mutex_);
  CheckOwnerLocked(owner);
  std::string id =
      owner.session.empty() ? ids_.Format(Ids::kSession, ids_.NewNumber()) : owner.session;
  Session& session = sessions_[id];
  session.caller = owner.caller;
  session.linger = linger;
  ++session.streams;
  return id;
}

void Catalog::Detach(const std::string& session, Duration least_linger,
                     const std::function<void()>& ended) {
  const auto end_if_due = [this, session, ended] {
    if (EndIfDue(session)) ended();
  };
  {
    const std::lock_guard lock(mutex_);
    Session& record = sessions_.at(session);
    if (--record.streams > 0) return;
    const Duration linger = record.linger > Duration::zero()
                                ? std::max(record.linger, Bounded(least_linger))
                                : record.linger;
    record.ends_at = clock_.Now() + linger;
    record.end = clock_.After(linger, end_if_due);
  }
  end_if_due();
}

bool Catalog::EndIfDue(const std::string& session) {
  const std::lock_guard lock(mutex_);
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) return false;
  const Session& record = found->second;
  if (record.streams > 0 || clock_.Now() < record.ends_at) return false;
  for (const std::string& id : record.matrices) matrices_.erase(id);
  sessions_.erase(found);
  return true;
}

void Catalog::CheckOwner(const Owner& owner) const {
  const std::lock_guard lock(mutex_);
  CheckOwnerLocked(owner);
}

void Catalog::CheckOwnerLocked(const Owner& owner) const {
  if (owner.session.empty()) return;
  const auto found = sessions_.find(owner.session);
  if (found != sessions_.end() && found->second.caller == owner.caller) return;
  ids_.NumberOf(Ids::kSession, owner.session);
  Fail(ErrorCode::kNotFound, "there is no session ", Quote(owner.session),
       ": it ended with its stream");
}

std::string Catalog::Add(const Owner& owner, MatrixPtr matrix, Lifetime lifetime) {
  const std::lock_guard lock(mutex_);
  return AddLocked({std::move(matrix), owner, TakePlacesLocked(owner, 1), clock_.Now()}, lifetime);
}

void Catalog::Adopt(const Owner& owner, const std::string& id, MatrixPtr matrix) {
  const std::lock_guard lock(mutex_);
  if (matrices_.contains(id)) return;
  AddLocked({std::move(matrix), owner, TakePlacesLocked(owner, 1), clock_.Now()},
            Lifetime::kSession, id);
}

bool Catalog::Has(const std::string& caller, const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = matrices_.find(id);
  return found != matrices_.end() && found->second.owner.caller == caller;
}

std::string Catalog::AddHold(const Owner& owner,
                             const std::function<std::shared_ptr<const void>()>& hold) {
  const std::lock_guard lock(mutex_);
  Record record{nullptr, owner, TakePlacesLocked(owner, 1), clock_.Now()};
  record.hold = hold();
  return AddLocked(std::move(record), Lifetime::kSession);
}

std::vector<std::string> Catalog::AddUpload(const Owner& owner, std::span<const MatrixPtr> matrices,
                                            Duration patience) {
  const std::lock_guard lock(mutex_);
  Budget::Share places = TakePlacesLocked(owner, std::ssize(matrices));
  const auto upload = std::make_shared<Upload>(Upload{{}, patience, clock_.Now()});
  for (const MatrixPtr& matrix : matrices) {
    upload->ids.push_back(
        AddLocked({matrix, owner, places.Split(1), upload->last_used, upload}, Lifetime::kSession));
  }
  WatchLocked(upload, patience);
  return upload->ids;
}

Budget::Share Catalog::TakePlacesLocked(const Owner& owner, int64_t count) {
  CheckOwnerLocked(owner);
  std::optional<Budget::Share> places = places_.TryTake(owner.caller, count);
  if (!places) RefuseCount(places_, owner.caller, "matrix ids", "delete some");
  return std::move(*places);
}

std::string Catalog::AddLocked(Record record, Lifetime lifetime, std::string id) {
  if (id.empty()) {
    id = ids_.Format(Ids::kMatrix, ids_.NewNumber());
    const DataFile* const file = record.matrix ? record.matrix->buffer().file() : nullptr;
    if (file != nullptr) id = Ids::WithFile(id, file->id());
  }
  const std::string& session = record.owner.session;
  if (!session.empty()) sessions_.at(session).matrices.insert(id);
  if (session.empty() || lifetime == Lifetime::kWhileInUse) {
    record.expiry = clock_.After(time_to_live_, [this, id] { ExpireIfDue(id); });
  }
  matrices_.emplace(id, std::move(record));
  return id;
}

void Catalog::WatchLocked(const std::shared_ptr<Upload>& upload, Duration delay) {
  upload->check =
      clock_.After(delay, [this, watched = std::weak_ptr(upload)] { ReclaimIfStalled(watched); });
}

void Catalog::ReclaimIfStalled(const std::weak_ptr<Upload>& watched) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Upload> upload = watched.lock();
  if (!upload) return;
  std::vector<Records::iterator> useless;
  bool unfinished = false;
  for (const std::string& id : upload->ids) {
    const auto found = matrices_.find(id);
    if (found == matrices_.end()) continue;
    const MatrixEntry& matrix = *found->second.matrix;
    const bool awaits_bytes = matrix.AwaitsBytes();
    unfinished = unfinished || awaits_bytes;
    if (awaits_bytes || !matrix.buffer().reusable()) useless.push_back(found);
  }
  if (!unfinished) return;
  if (const Duration left = upload->patience - (clock_.Now() - upload->last_used);
      left > Duration::zero()) {
    WatchLocked(upload, left);
    return;
  }
  for (const Records::iterator record : useless) EraseLocked(record);
  ++stalled_uploads_;
}

void Catalog::ExpireIfDue(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = matrices_.find(id);
  if (found == matrices_.end()) return;
  Record& record = found->second;
  if (record.matrix->in_use()) record.last_used = clock_.Now();
  const Duration left = time_to_live_ - (clock_.Now() - record.last_used);
  if (left > Duration::zero()) {
    record.expiry = clock_.After(left, [this, id] { ExpireIfDue(id); });
  } else {
    EraseLocked(found);
  }
}

MatrixPtr Catalog::Find(const std::string& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = matrices_.find(id);
  if (found == matrices_.end() || found->second.owner.caller != caller || !found->second.matrix) {
    ids_.NumberOf(Ids::kMatrix, id);
    Fail(ErrorCode::kNotFound, "there is no matrix ", Quote(id),
         ": it was deleted, it expired, its upload stalled, or its session ended");
  }
  Record& record = found->second;
  record.last_used = clock_.Now();
  if (record.upload) record.upload->last_used = record.last_used;
  return record.matrix;
}

std::map<std::string, MatrixPtr> Catalog::List(const std::string& caller, const std::string& after,
                                               size_t count) const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, MatrixPtr> listed;
  for (auto next = matrices_.upper_bound(after); next != matrices_.end() && listed.size() < count;
       ++next) {
    const auto& [id, record] = *next;
    if (record.matrix && record.owner.caller == caller) listed.emplace(id, record.matrix);
  }
  return listed;
}

bool Catalog::Delete(const std::string& caller, const std::string& id, bool is_admin) {
  const std::lock_guard lock(mutex_);
  const auto found = matrices_.find(id);
  if (found == matrices_.end() || (found->second.owner.caller != caller && !is_admin)) return false;
  EraseLocked(found);
  return true;
}

void Catalog::EraseLocked(Records::iterator record) {
  const std::string& session = record->second.owner.session;
  if (!session.empty()) sessions_.at(session).matrices.erase(record->first);
  matrices_.erase(record);
}

}  // namespace gemm
