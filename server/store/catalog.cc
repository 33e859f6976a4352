#include "server/store/catalog.h"

#include <utility>

#include "common/text.h"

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

void Catalog::Detach(const std::string& session) {
  const std::lock_guard lock(mutex_);
  Session& record = sessions_.at(session);
  if (--record.streams > 0) return;
  record.ends_at = clock_.Now() + record.linger;
  record.end = clock_.After(record.linger, [this, session] {
    const std::lock_guard later(mutex_);
    EndIfDueLocked(session);
  });
  EndIfDueLocked(session);
}

void Catalog::EndIfDueLocked(const std::string& session) {
  const auto found = sessions_.find(session);
  if (found == sessions_.end()) return;
  const Session& record = found->second;
  if (record.streams > 0 || clock_.Now() < record.ends_at) return;
  for (const std::string& id : record.matrices) matrices_.erase(id);
  sessions_.erase(found);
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
  CheckOwnerLocked(owner);
  if (matrices_.size() >= kMostIds) {
    Fail(ErrorCode::kOverloaded, "the daemon holds ", kMostIds, " matrix ids, which is its limit");
  }
  std::string id = ids_.Format(Ids::kMatrix, ids_.NewNumber());
  Record& record = matrices_[id] = {std::move(matrix), owner, clock_.Now()};
  if (!owner.session.empty()) sessions_.at(owner.session).matrices.insert(id);
  if (owner.session.empty() || lifetime == Lifetime::kWhileInUse) {
    record.expiry = clock_.After(time_to_live_, [this, id] { ExpireIfDue(id); });
  }
  return id;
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
  if (found == matrices_.end() || found->second.owner.caller != caller) {
    ids_.NumberOf(Ids::kMatrix, id);
    Fail(ErrorCode::kNotFound, "there is no matrix ", Quote(id),
         ": it was deleted, it expired, or its session ended");
  }
  found->second.last_used = clock_.Now();
  return found->second.matrix;
}

bool Catalog::Delete(const std::string& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = matrices_.find(id);
  if (found == matrices_.end() || found->second.owner.caller != caller) return false;
  EraseLocked(found);
  return true;
}

void Catalog::EraseLocked(Records::iterator record) {
  const std::string& session = record->second.owner.session;
  if (!session.empty()) sessions_.at(session).matrices.erase(record->first);
  matrices_.erase(record);
}

}  // namespace gemm
