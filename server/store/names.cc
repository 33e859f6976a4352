#include "server/store/names.h"

#include <memory>

#include "common/base/text.h"
#include "common/matrix/labels.h"

namespace gemm {

void Names::Bind(const std::string& caller, const std::string& name, const MatrixPtr& matrix) {
  const Key key{caller, name};
  matrix->buffer().WhenSettled([this, key, version = Add(key, matrix)] { Settled(key, version); });
}

uint64_t Names::Add(const Key& key, const MatrixPtr& matrix) {
  const std::lock_guard lock(mutex_);
  names_[key][++last_version_] = matrix;
  return last_version_;
}

void Names::BindWhenReady(const std::string& caller, const std::string& name,
                          const MatrixPtr& matrix) {
  if (matrix->size() == 0) {  // No write will come to settle it.
    Settled({caller, name}, Add({caller, name}, matrix));
    return;
  }
  matrix->buffer().WhenSettled([this, caller, name, weak = std::weak_ptr(matrix)] {
    const MatrixPtr same = weak.lock();
    if (same && same->buffer().state() == Buffer::State::kReady) Bind(caller, name, same);
  });
}

void Names::Settled(const Key& key, uint64_t version) {
  const std::lock_guard lock(mutex_);
  const auto name = names_.find(key);
  if (name == names_.end()) return;
  Versions& versions = name->second;
  const auto settled = versions.find(version);
  if (settled == versions.end()) return;
  if (settled->second->buffer().state() == Buffer::State::kFailed) {
    versions.erase(settled);
  } else {
    versions.erase(versions.begin(), settled);
  }
  if (versions.empty()) names_.erase(name);
}

MatrixPtr Names::Find(const std::string& caller, const std::string& text) const {
  const auto [owner, name] = QualifiedName::Parse(text);
  const bool own = owner.empty() || owner == caller;
  const std::lock_guard lock(mutex_);
  const auto found = names_.find({own ? caller : std::string(owner), std::string(name)});
  MatrixPtr matrix = found != names_.end() ? found->second.rbegin()->second : nullptr;
  if (matrix && (own || !matrix->shared_by().empty())) return matrix;
  if (!own) Fail(ErrorCode::kNotFound, Quote(owner), " shares no matrix named ", Quote(name));
  Fail(ErrorCode::kNotFound, "there is no matrix named ", Quote(name),
       "; a name lasts until it is deleted or the server restarts");
}

bool Names::Delete(const std::string& caller, const std::string& text) {
  const std::string name = text.starts_with(caller + '/') ? text.substr(caller.size() + 1) : text;
  const std::lock_guard lock(mutex_);
  return names_.erase({caller, name}) > 0;
}

std::vector<std::pair<std::string, MatrixPtr>> Names::List(const std::string& caller,
                                                           const std::string& after,
                                                           size_t count) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<std::string, MatrixPtr>> listed;
  for (auto next = names_.upper_bound({caller, after});
       next != names_.end() && next->first.first == caller && listed.size() < count; ++next) {
    listed.emplace_back(next->first.second, next->second.rbegin()->second);
  }
  return listed;
}

}  // namespace gemm
