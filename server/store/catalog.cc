#include "server/store/catalog.h"

#include <random>
#include <utility>

#include "common/text.h"

namespace gemm {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";
constexpr size_t kBootIdLength = 12;

std::string NewBootId() {
  std::random_device random;
  std::string id;
  while (id.size() < kBootIdLength) id += kHexDigits[random() % kHexDigits.size()];
  return id;
}

}  // namespace

Catalog::Catalog(std::chrono::nanoseconds time_to_live, Clock clock)
    : time_to_live_(time_to_live), clock_(std::move(clock)), boot_id_(NewBootId()) {}

std::string Catalog::OpenSession(const std::string& caller) {
  const std::lock_guard lock(mutex_);
  std::string id = NewIdLocked('s');
  sessions_[id].caller = caller;
  return id;
}

void Catalog::CloseSession(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto session = sessions_.extract(id);
  if (!session) return;
  for (const std::string& matrix : session.mapped().matrices) matrices_.erase(matrix);
}

void Catalog::CheckOwner(const Owner& owner) const {
  const std::lock_guard lock(mutex_);
  CheckOwnerLocked(owner);
}

std::shared_ptr<MatrixEntry> Catalog::Add(const Owner& owner, const ViewSpec& view,
                                          BufferPtr buffer, Lifetime lifetime) {
  const std::lock_guard lock(mutex_);
  CheckOwnerLocked(owner);
  auto entry = std::make_shared<MatrixEntry>(NewIdLocked('m'), view, std::move(buffer));
  const bool has_session = !owner.session.empty();
  matrices_[entry->id()] = {entry, owner, !has_session || lifetime == Lifetime::kWhileInUse,
                            clock_()};
  if (has_session) sessions_.at(owner.session).matrices.insert(entry->id());
  return entry;
}

std::shared_ptr<MatrixEntry> Catalog::Find(const std::string& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = matrices_.find(id);
  if (found == matrices_.end() || found->second.owner.caller != caller) {
    Missing("matrix", id, "it was deleted, it expired, or its session ended");
  }
  found->second.last_used = clock_();
  return found->second.entry;
}

void Catalog::Delete(const std::string& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = matrices_.find(id);
  if (found != matrices_.end() && found->second.owner.caller == caller) EraseLocked(found);
}

void Catalog::Sweep() {
  const std::lock_guard lock(mutex_);
  const auto now = clock_();
  for (auto next = matrices_.begin(); next != matrices_.end();) {
    Record& record = next->second;
    if (record.entry->in_use()) record.last_used = now;
    const bool expired = record.expires && now - record.last_used >= time_to_live_;
    next = expired ? EraseLocked(next) : std::next(next);
  }
}

std::string Catalog::NewIdLocked(char kind) {
  return Cat(boot_id_, "-", std::string(1, kind), ++last_number_);
}

void Catalog::CheckOwnerLocked(const Owner& owner) const {
  if (owner.session.empty()) return;
  const auto found = sessions_.find(owner.session);
  if (found == sessions_.end() || found->second.caller != owner.caller) {
    Missing("session", owner.session, "it ended with its stream");
  }
}

Catalog::Records::iterator Catalog::EraseLocked(Records::iterator record) {
  const std::string& session = record->second.owner.session;
  if (!session.empty()) sessions_.at(session).matrices.erase(record->first);
  return matrices_.erase(record);
}

void Catalog::Missing(std::string_view what, const std::string& id, std::string_view causes) const {
  if (id.find_first_not_of(kHexDigits) != kBootIdLength || id[kBootIdLength] != '-') {
    Refuse(Quote(id), " is not the id of a ", what);
  }
  if (!id.starts_with(boot_id_)) {
    Fail(ErrorCode::kServerRestarted, what, " ", Quote(id),
         " is gone: the server restarted, or another one made it");
  }
  Fail(ErrorCode::kNotFound, "there is no ", what, " ", Quote(id), ": ", causes);
}

}  // namespace gemm
