#include "server/store/names.h"

#include <memory>

#include "common/base/text.h"
#include "common/matrix/labels.h"
#include "common/matrix/view_check.h"

namespace gemm {
namespace {

// Empty if there is none.
std::string FileNamed(Database& index, const std::string& owner, const std::string& name) {
  Database::Rows rows =
      index.Query("SELECT matrix FROM names WHERE owner = ? AND name = ?", owner, name);
  return rows.Next() ? rows.Text(0) : "";
}

}  // namespace

Names::Version Names::Bind(const std::string& caller, const std::string& name,
                           const MatrixPtr& matrix) {
  const Version version = Add({caller, name}, matrix);
  Buffer& buffer = matrix->buffer();
  buffer.WhenSettled([this, version, &buffer] {
    if (buffer.state() == Buffer::State::kFailed) Settle(version, false);
  });
  return version;
}

Names::Version Names::Add(const Key& key, const MatrixPtr& matrix) {
  const std::lock_guard lock(mutex_);
  names_[key][++last_version_] = matrix;
  return {key.first, key.second, last_version_};
}

void Names::Write(Database& index, const Version& version) {
  const auto& [caller, name, number, replaces] = version;
  std::unique_lock lock(mutex_);
  const auto found = names_.find({caller, name});
  if (found == names_.end() || !found->second.contains(number)) return;
  const MatrixPtr matrix = found->second.at(number);
  lock.unlock();
  if (!replaces.empty() && FileNamed(index, caller, name) != replaces) {
    Fail(ErrorCode::kNotFound, "the name ", Quote(name),
         " has gone to another matrix than the first input");
  }
  if (matrix) {
    index.Run("INSERT INTO names VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET matrix = ?3", caller,
              name, matrix->buffer().file()->id());
  } else {
    index.Run("DELETE FROM names WHERE owner = ? AND name = ?", caller, name);
  }
}

void Names::Settle(const Version& version, bool succeeded) {
  const std::lock_guard lock(mutex_);
  const auto name = names_.find({version.caller, version.name});
  if (name == names_.end()) return;
  Versions& versions = name->second;
  const auto settled = versions.find(version.number);
  if (settled == versions.end()) return;
  if (succeeded) versions.erase(versions.begin(), settled);
  if (!succeeded || !settled->second || disk_.enabled()) versions.erase(settled);
  if (versions.empty()) names_.erase(name);
}

std::optional<MatrixPtr> Names::LatestInMemory(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(key);
  return found != names_.end() ? std::optional(found->second.rbegin()->second) : std::nullopt;
}

MatrixPtr Names::Find(const std::string& caller, const std::string& text) const {
  const auto [owner, name] = QualifiedName::Parse(text);
  const bool own = owner.empty() || owner == caller;
  const Key key{own ? caller : std::string(owner), std::string(name)};
  std::optional<MatrixPtr> latest = LatestInMemory(key);
  if (!latest && disk_.enabled()) {
    latest = About(Cat("matrix ", Quote("@" + text)), [&] {
      return disk_.Load(
          "JOIN names ON matrix = id WHERE names.owner = ? AND name = ? AND (shared OR ?)",
          key.first, key.second, own);
    });
  }
  MatrixPtr matrix = latest.value_or(nullptr);
  if (matrix && (own || !matrix->shared_by().empty())) return matrix;
  if (!own) Fail(ErrorCode::kNotFound, Quote(owner), " shares no matrix named ", Quote(name));
  Fail(ErrorCode::kNotFound, "there is no matrix named ", Quote(name),
       disk_.enabled() ? "" : "; a name lasts until it is deleted or the server restarts");
}

MatrixPtr Names::FindByOrigin(const std::string& caller, std::string_view id) const {
  if (!disk_.usable()) return nullptr;
  return disk_.Load(
      "WHERE (id = ?1 OR made_by = ?1) AND (owner = ?2 OR (shared AND id = ?1)) "
      "AND EXISTS (SELECT 1 FROM names WHERE matrix = id)",
      id, caller);
}

bool Names::Delete(const std::string& caller, const std::string& name, Receipts& receipts) {
  const std::optional<MatrixPtr> latest = LatestInMemory({caller, name});
  const auto is_listed = [&](Database& index) { return !FileNamed(index, caller, name).empty(); };
  if (!latest && !(disk_.enabled() && disk_.Read(is_listed))) return false;
  const Version deletion = Add({caller, name}, nullptr);
  if (disk_.enabled()) {
    receipts.push_back(disk_.Commit(
        {.apply = [this, deletion](Database& index) { Write(index, deletion); },
         .done = [this, deletion](const auto& failure) { Settle(deletion, !failure); }}));
  } else {
    Settle(deletion, true);
  }
  return !latest || *latest;
}

std::vector<Names::Listed> Names::List(const std::string& caller, const std::string& after,
                                       size_t count) const {
  std::map<std::string, std::optional<Listed>> found;  // Nothing for one that is being deleted.
  size_t deleted = 0;
  std::unique_lock lock(mutex_);
  for (auto next = names_.upper_bound({caller, after});
       next != names_.end() && next->first.first == caller && found.size() < count + deleted;
       ++next) {
    const MatrixPtr& matrix = next->second.rbegin()->second;
    std::optional<Listed>& listed = found[next->first.second];
    if (matrix) listed = Listed{{.name = next->first.second}, matrix};
    deleted += matrix ? 0 : 1;
  }
  lock.unlock();

  std::vector<std::pair<std::string, MatrixRow>> saved;
  const auto read = [&](Database& index) {
    Database::Rows rows =
        index.Query(Cat("SELECT name, ", MatrixRow::Columns(),
                        " FROM names JOIN matrices ON id = matrix"
                        " WHERE names.owner = ? AND name > ? ORDER BY name LIMIT ?"),
                    caller, after, static_cast<int64_t>(count + deleted));
    while (rows.Next()) saved.emplace_back(rows.Text(0), MatrixRow::Of(rows, 1));
  };
  if (disk_.enabled()) disk_.Read(read);
  for (const auto& [name, row] : saved) {
    const MatrixInfo info{.name = name,
                          .spec = row.shape.view,
                          .array_shape = row.shape.array_shape,
                          .bytes = PackedBytes("the matrix", row.shape.view),
                          .ready = true,
                          .on_host = true,
                          .shared = row.shared,
                          .on_disk = true};
    found.try_emplace(name, Listed{info, disk_.IfLoaded(row.id)});
  }

  std::vector<Listed> listed;
  for (auto& [name, one] : found) {
    if (one && listed.size() < count) listed.push_back(std::move(*one));
  }
  return listed;
}

}  // namespace gemm
