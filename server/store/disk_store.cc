#include "server/store/disk_store.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "common/base/arithmetic.h"
#include "common/base/text.h"
#include "server/store/disk/files.h"

namespace gemm {
namespace {

constexpr int64_t kMostByDefault = 32 * kGiB;

int64_t ListedBytes(Database& index) { return index.Integer("SELECT sum(disk_bytes) FROM owners"); }

bool IsListed(Database& index, const std::string& id) {
  return index.Integer("SELECT 1 FROM matrices WHERE id = ?", id) != 0;
}

}  // namespace

DiskStore::DiskStore(const DiskOptions& options, Store& store, Ids& ids)
    : store_(store),
      ids_(ids),
      enabled_(options.folder != nullptr),
      mappings_(GuardedMapping::Most(), store.count_limit()) {
  if (!enabled_) return;
  try {
    Open(options);
  } catch (const Error& error) {
    if (dynamic_cast<const FolderRefused*>(&error) != nullptr && !options.is_private) throw;
    failure_ = error.what();
    reader_.reset();
    writer_.reset();
    home_.reset();
    spdlog::warn("names and submitted jobs cannot be stored: {}", failure_);
    return;
  }
  writer_thread_.emplace(1);
  writer_thread_->Post([this] { RemoveUnlisted(home_->folder.Sweep()); });
}

void DiskStore::Open(const DiskOptions& options) {
  for (int attempt = 0; !home_; ++attempt) {
    const std::filesystem::path path = options.folder(attempt);
    try {
      home_ = std::make_unique<DataFile::Home>(path, ids_.boot_id(), options.is_private);
    } catch (const FolderRefused& refusal) {
      if (!refusal.in_use || options.folder(attempt + 1) == path) throw;
    }
  }
  reader_.emplace(home_->folder.index());
  writer_.emplace(home_->folder.index());
  writer_->Execute(
      "CREATE TEMP TABLE removed (id TEXT);"
      "CREATE TEMP TRIGGER note_removed AFTER DELETE ON main.matrices"
      "  BEGIN INSERT INTO removed VALUES (old.id); END");
  // Its own files count as free, or the budget would shrink with each restart.
  const int64_t free = FreeBytes() + ListedBytes(*reader_);
  limit_ = options.bytes.value_or(std::min(free / 2, kMostByDefault));
  caller_limit_ = options.caller_bytes.value_or(
      static_cast<int64_t>(static_cast<double>(limit_) * store_.caller_part()));
}

void DiskStore::Close() {
  if (!home_) return;
  home_->closing = true;
  home_->threads.Close();
  writer_thread_->Close();
}

void DiskStore::CheckUsable() const {
  if (usable()) return;
  Fail(ErrorCode::kSystem, "gemmd has no data folder, for names and submitted jobs: ", failure_,
       "; mend that and restart it, or give it --data-dir DIR (GEMMD_DATA_DIR), or none to keep "
       "them in memory");
}

std::vector<FilePtr> DiskStore::Reserve(const std::string& caller,
                                        std::span<const ViewSpec> views) {
  if (views.empty()) return {};
  int64_t bytes = 0;
  for (const ViewSpec& view : views) {
    bytes = CheckedMulAdd(1, DataFile::DiskBytes(view), bytes, "the request");
  }
  CheckUsable();
  const std::string need = Cat("the request needs ", FormatSize(bytes), " of the daemon's disk");
  for (const auto& [flag, limit] :
       {std::pair{"--disk", limit_}, {"--caller-disk", caller_limit_}}) {
    if (bytes <= limit) continue;
    Fail(ErrorCode::kTooLarge, need, ", but its ", flag, " is ", FormatSize(limit));
  }
  std::unique_lock lock(mutex_);
  const int64_t used = unlisted_.used() + ListedBytes(*reader_);
  const int64_t listed = reader_->Integer("SELECT disk_bytes FROM owners WHERE owner = ?", caller);
  const int64_t own = unlisted_.UsedBy(caller) + listed;
  const bool is_full = bytes > limit_ - used;
  if (is_full || bytes > caller_limit_ - own) {
    lock.unlock();
    Fail(ErrorCode::kOverloaded, need,
         is_full
             ? Cat(", but ", FormatSize(used), " of its --disk of ", FormatSize(limit_),
                   " are in use", store_.count_limit().Holders(caller, BytesByCaller(), FormatSize))
             : Cat(", but you hold ", FormatSize(own), " of its --caller-disk of ",
                   FormatSize(caller_limit_)),
         listed > 0 ? Cat("; your names and results take ", FormatSize(listed), ", so delete some")
                    : "");
  }
  std::vector<FilePtr> files;
  for (const ViewSpec& view : views) {
    files.push_back(NewFileLocked(ids_.Format(Ids::kFile, ids_.NewNumber()), caller, view));
    files.back()->SetRoom(unlisted_.TryTake(caller, files.back()->disk_bytes()).value());
  }
  return files;
}

FilePtr DiskStore::NewFileLocked(std::string id, const std::string& owner, const ViewSpec& view) {
  std::optional<Budget::Share> place = mappings_.TryTake(owner, 1);
  if (!place) {
    KeepOnlyLocked(0);
    place = mappings_.TryTake(owner, 1);
  }
  if (!place) RefuseCount(mappings_, owner, "files in use", "drop some handles or results");
  return std::make_shared<DataFile>(*home_, std::move(id), owner, view, std::move(*place));
}

MatrixPtr DiskStore::LoadRow(const std::function<std::optional<MatrixRow>(Database&)>& find) {
  CheckUsable();
  const std::lock_guard lock(mutex_);
  for (std::optional<MatrixRow> row = find(*reader_); row;) {
    const auto found = mapped_.find(row->id);
    MatrixPtr matrix = found != mapped_.end() ? found->second.matrix.lock() : nullptr;
    if (!matrix || matrix->buffer().damage()) {  // It may have been restored.
      const FilePtr file = NewFileLocked(row->id, row->owner, row->shape.view);
      try {
        file->Open(row->checksum);
      } catch (const Error& error) {
        row = find(*reader_);
        if (!row || row->id != file->id()) continue;  // Another daemon has just removed it.
        home_->Report(error);
        throw;
      }
      matrix = std::make_shared<MatrixEntry>(row->shape.view, row->shape.array_shape,
                                             store_.BufferOf(file), row->shared ? row->owner : "");
    }
    KeepLocked(matrix);
    return matrix;
  }
  return nullptr;
}

MatrixPtr DiskStore::IfLoaded(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = mapped_.find(id);
  return found != mapped_.end() ? found->second.matrix.lock() : nullptr;
}

void DiskStore::KeepLocked(const MatrixPtr& matrix) {
  mapped_[matrix->buffer().file()->id()] = {matrix, matrix, ++uses_};
  if (const auto most = static_cast<size_t>(mappings_.limit() / 2); uses_ % ((most / 8) + 1) == 0) {
    KeepOnlyLocked(most);
  }
}

// Those that were used last.
void DiskStore::KeepOnlyLocked(size_t count) {
  std::vector<Mapped*> kept;
  for (auto& [id, mapped] : mapped_) {
    if (mapped.kept) kept.push_back(&mapped);
  }
  if (kept.size() > count) {
    std::ranges::nth_element(kept, kept.begin() + count, std::greater(), &Mapped::last_use);
    for (Mapped* mapped : std::span(kept).subspan(count)) mapped->kept.reset();
  }
  std::erase_if(mapped_, [](const auto& entry) { return entry.second.matrix.expired(); });
}

Receipt DiskStore::Commit(Change change) {
  auto receipt = std::make_shared<Settlement>();
  const auto shared = std::make_shared<Change>(std::move(change));
  const auto end = [receipt, shared](const std::optional<Error>& failure) {
    shared->matrices.clear();  // Their room is back before the client hears.
    std::exchange(*shared, {}).done(failure);
    receipt->Settle(failure);
  };
  const auto write = [this, shared, end] { end(FailureOf([&] { Write(*shared); })); };
  if (shared->matrices.empty()) {
    writer_thread_->Post(write);
    return receipt;
  }
  home_->threads.Post([this, shared, end, write] {
    const std::optional<Error> failure = FailureOf([&] {
      for (const MatrixPtr& matrix : shared->matrices) matrix->buffer().file()->Seal();
    });
    failure ? end(failure) : writer_thread_->Post(write);
  });
  return receipt;
}

void DiskStore::Write(const Change& change) {
  std::vector<std::string> added;
  for (const MatrixPtr& matrix : change.matrices) {
    DataFile& file = *matrix->buffer().file();
    file.Keep();
    added.push_back(file.id());
    const std::lock_guard lock(mutex_);
    KeepLocked(matrix);
  }
  const auto body = [&] {
    for (const MatrixPtr& matrix : change.matrices) {
      const DataFile& file = *matrix->buffer().file();
      const MatrixRow row{file.id(),
                          file.owner(),
                          !matrix->shared_by().empty(),
                          file.checksum(),
                          {matrix->view(), matrix->array_shape()}};
      row.Insert(*writer_, file.disk_bytes(), file.id() == added.front() ? change.made_by : "");
    }
    change.apply(*writer_);
    for (const std::string& id : added) DeleteIfUnused(*writer_, id);
  };
  std::vector<std::string> removed;
  const auto transact = [&] { removed = Transact(body); };
  try {
    added.empty() ? home_->folder.WithReserve(transact) : transact();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kSystem) home_->Report(error);
    RemoveUnlisted(added);
    throw;
  }
  for (const MatrixPtr& matrix : change.matrices) matrix->buffer().file()->SetRoom({});
  for (const std::string& id : removed) Remove(id);
}

// Returns the ids of the matrices that have left the index.
std::vector<std::string> DiskStore::Transact(const std::function<void()>& body) {
  std::vector<std::string> removed;
  log_has_commits_ = true;
  writer_->Transact([&] {
    body();
    Database::Rows rows = writer_->Query("DELETE FROM removed RETURNING id");
    while (rows.Next()) removed.push_back(rows.Text(0));
  });
  return removed;
}

// After a failure or a crash, the index on disk may not be the one that we read, and may refer to
// these. A commit that succeeds settles that. Otherwise they are left for the next start.
void DiskStore::RemoveUnlisted(std::vector<std::string> ids) {
  std::erase_if(ids, [this](const std::string& id) {
    bool listed = true;
    FailureOf([&] { listed = IsListed(*writer_, id); });
    return listed;
  });
  if (ids.empty()) return;
  const auto rewrite = [this] { writer_->Execute(Cat("PRAGMA user_version = ", Folder::kFormat)); };
  const bool settled = !FailureOf([&] { home_->folder.WithReserve([&] { Transact(rewrite); }); });
  if (settled) {
    spdlog::info("removing {} file(s) that the index does not list, such as {}", ids.size(),
                 QuotePath(home_->folder.Matrix(ids.front())));
  }
  for (const std::string& id : ids) settled ? Remove(id) : Release(id);
}

void DiskStore::Remove(const std::string& id) {
  Release(id);
  // Closing it frees its blocks, which takes long.
  const std::filesystem::path path = home_->folder.Matrix(id);
  auto last = std::make_shared<Descriptor>(open(path.c_str(), O_PATH | O_CLOEXEC));
  unlink(path.c_str());
  home_->threads.Post([last = std::move(last), &folder = home_->folder]() mutable {
    last.reset();
    folder.KeepReserve();
  });
}

// Handles and jobs may still have it.
void DiskStore::Release(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto mapped = mapped_.extract(id);
  const MatrixPtr matrix = mapped ? mapped.mapped().matrix.lock() : nullptr;
  if (!matrix) return;
  DataFile& file = *matrix->buffer().file();
  file.SetRoom(unlisted_.TryTake(file.owner(), file.disk_bytes()).value());
}

void DiskStore::Tidy() {
  if (!usable()) return;
  const auto tidy = [this] {
    // SQLite takes a damaged log for one that a crash cut short, and would forget its commits.
    if (log_has_commits_) log_has_commits_ = !writer_->TryCheckpoint();
    const int64_t changes = writer_->Integer("PRAGMA data_version");
    if (std::exchange(others_changes_, changes) == changes) return;
    std::vector<std::string> ids;
    Read([&](Database&) {
      for (const auto& [id, mapped] : mapped_) ids.push_back(id);
    });
    for (const std::string& id : ids) {
      if (!IsListed(*writer_, id)) Release(id);
    }
  };
  writer_thread_->Post([tidy] { FailureOf(tidy); });  // A call that meets the failure reports it.
}

DiskInfo DiskStore::info() {
  DiskInfo info{.enabled = enabled_, .limit_bytes = limit_, .failure = failure_};
  if (!usable()) return info;
  const std::optional<Error> failure =
      FailureOf([&] { info.used_bytes = unlisted_.used() + Read(ListedBytes); });
  if (failure) info.failure = failure->what();
  return info;
}

std::map<std::string, int64_t> DiskStore::BytesByCaller() {
  std::map<std::string, int64_t> bytes = unlisted_.UsedByEach();
  if (!usable()) return bytes;
  Read([&](Database& index) {
    Database::Rows rows = index.Query("SELECT owner, disk_bytes FROM owners");
    while (rows.Next()) bytes[rows.Text(0)] += rows.Integer(1);
  });
  return bytes;
}

}  // namespace gemm
