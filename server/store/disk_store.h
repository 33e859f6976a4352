// The matrices in the data folder: their room, their files, and the transactions on its index.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/text.h"
#include "gemm/server_info.h"
#include "server/store/disk/data_file.h"
#include "server/store/disk/index.h"
#include "server/store/ids.h"
#include "server/store/matrix_entry.h"
#include "server/store/store.h"

namespace gemm {

struct DiskOptions {
  /// Gives an absolute path, or throws. It is asked again, with the next number, for as long as it
  /// gives new paths and those are in use. Without it, names are kept in memory.
  std::function<std::filesystem::path(int attempt)> folder{};
  bool is_private = false;
  std::optional<int64_t> bytes{};         ///< By default half of what is free, up to 32 GiB.
  std::optional<int64_t> caller_bytes{};  ///< By default a caller's part of the host's memory.
};

/// Thread-safe. Other daemons may change the index, so nothing that it says is remembered. Only
/// Read and Load wait for the disk, and never for a sync. It must outlive its matrices.
class DiskStore {
 public:
  /// One transaction.
  struct Change {
    /// They have been filled. Each is sealed and listed first, and stays if `apply` refers to it.
    std::vector<MatrixPtr> matrices{};
    std::string made_by{};  ///< The id of the job whose result is the first of them.
    std::function<void(Database&)> apply{};
    /// Called before the next change begins.
    std::function<void(const std::optional<Error>&)> done = [](const auto&) {};
  };

  /// Throws if the folder is refused to a daemon that is not private. After any other failure it
  /// is not usable, and the calls that need the folder throw the cause.
  DiskStore(const DiskOptions& options, Store& store, Ids& ids);
  ~DiskStore() { Close(); }

  /// Finishes the changes that have been asked for, and takes no more.
  void Close();

  bool enabled() const { return enabled_; }
  bool usable() const { return home_ != nullptr; }

  /// New files for all of `views`, or for none: throws kOverloaded, or kTooLarge if they could
  /// never fit. They have yet to be created.
  std::vector<FilePtr> Reserve(const std::string& caller, std::span<const ViewSpec> views);

  /// Changes without matrices are made in the order of these calls.
  Receipt Commit(Change change);

  /// Calls `read` with the index, for a moment.
  template <class Body>
  auto Read(Body read) {
    CheckUsable();
    const std::lock_guard lock(mutex_);
    return read(*reader_);
  }

  /// The matrix of the first row of "SELECT ... FROM matrices `rest`", or null. It is the same
  /// object for as long as it is in use or was used lately. Throws if its file is missing.
  template <class... Values>
  MatrixPtr Load(std::string_view rest, const Values&... values) {
    const std::string sql = Cat("SELECT ", MatrixRow::Columns(), " FROM matrices ", rest);
    return LoadRow([&](Database& index) {
      Database::Rows rows = index.Query(sql, values...);
      return rows.Next() ? std::optional(MatrixRow::Of(rows)) : std::nullopt;
    });
  }

  /// Null unless that file is mapped.
  MatrixPtr IfLoaded(const std::string& id);

  /// Whether the daemon that made `id` is running on this folder.
  bool IsRunning(std::string_view id) const { return home_->folder.IsOpenIn(id); }

  /// Empties the index's log, and lets go of the matrices that other daemons have deleted. Call it
  /// every few seconds.
  void Tidy();

  DiskInfo info();
  std::map<std::string, int64_t> BytesByCaller();
  int64_t failures() const { return home_ ? home_->failures.load() : 0; }
  const std::filesystem::path& path() const { return home_->folder.path(); }
  int64_t FreeBytes() const { return home_->folder.FreeBytes(); }

 private:
  struct Mapped {
    std::weak_ptr<MatrixEntry> matrix;
    MatrixPtr kept;  // So that it stays on its devices.
    uint64_t last_use = 0;
  };

  void Open(const DiskOptions& options);
  void CheckUsable() const;
  FilePtr NewFileLocked(std::string id, const std::string& owner, const ViewSpec& view);
  MatrixPtr LoadRow(const std::function<std::optional<MatrixRow>(Database&)>& find);
  void KeepLocked(const MatrixPtr& matrix);
  void KeepOnlyLocked(size_t count);
  void Write(const Change& change);
  std::vector<std::string> Transact(const std::function<void()>& body);
  void RemoveUnlisted(std::vector<std::string> ids);
  void Remove(const std::string& id);
  void Release(const std::string& id);

  Store& store_;
  Ids& ids_;
  const bool enabled_;
  std::string failure_;
  int64_t limit_ = 0;
  int64_t caller_limit_ = 0;
  Budget unlisted_{INT64_MAX};  // Files that are unfinished, or deleted and still in use.
  Budget mappings_;
  std::unique_ptr<DataFile::Home> home_;

  std::mutex mutex_;  // Guards the next three.
  std::optional<Database> reader_;
  std::map<std::string, Mapped> mapped_;
  uint64_t uses_ = 0;

  // Touched by the writer's thread alone.
  std::optional<Database> writer_;
  int64_t others_changes_ = 0;
  bool log_has_commits_ = true;  // At first, those of a daemon that crashed.
  std::optional<TaskQueue> writer_thread_;
};

}  // namespace gemm
